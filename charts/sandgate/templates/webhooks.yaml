{{- $stock := toJson (list "system:serviceaccount:opensandbox-system:opensandbox-controller-manager") }}
{{- $controllers := toJson (include "sandgate.settings" . | fromYaml).webhook.controllers }}
{{- $secretPath := (include "sandgate.settings" . | fromYaml).webhook.secret_path }}
{{- range .Files.Get "files/webhooks.json" | replace "sandgate-system" .Release.Namespace | fromJson | dig "items" list }}
{{- $_ := set .metadata "labels" (include "sandgate.labels" $ | fromYaml) }}
{{- range .webhooks }}
{{- /* sandgate writes the path, as it does caBundle. */}}
{{- if $secretPath }}
{{- $_ := unset .clientConfig.service "path" }}
{{- end }}
{{- range .matchConditions }}
{{- $_ := set . "expression" (replace $stock $controllers .expression) }}
{{- end }}
{{- end }}
{{- if not $.Values.tenantResources.enabled }}
{{- $kept := list }}
{{- range .webhooks }}
{{- if has "sandbox.opensandbox.io" (first .rules).apiGroups }}
{{- $kept = append $kept . }}
{{- end }}
{{- end }}
{{- $_ := set . "webhooks" $kept }}
{{- end }}
{{- if $.Values.certManager }}
{{- $_ := set .metadata "annotations" (dict "cert-manager.io/inject-ca-from" (printf "%s/sandgate" $.Release.Namespace)) }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
