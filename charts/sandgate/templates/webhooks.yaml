{{- range .Files.Get "files/webhooks.json" | replace "sandgate-system" .Release.Namespace | fromJson | dig "items" list }}
{{- $_ := set .metadata "labels" (include "sandgate.labels" $ | fromYaml) }}
{{- if not $.Values.tenantResources.enabled }}
{{- $_ := set . "webhooks" (slice .webhooks 0 2) }}
{{- end }}
{{- if $.Values.certManager }}
{{- $_ := set .metadata "annotations" (dict "cert-manager.io/inject-ca-from" (printf "%s/sandgate" $.Release.Namespace)) }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
