{{- range .Files.Get "files/webhooks.json" | replace "sandgate-system" .Release.Namespace | fromJson | dig "items" list }}
{{- $_ := set .metadata "labels" (include "sandgate.labels" $ | fromYaml) }}
{{- if not $.Values.tenantResources.enabled }}
{{- $kept := list }}
{{- range .webhooks }}
{{- if has "batchsandboxes" (first .rules).resources }}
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
