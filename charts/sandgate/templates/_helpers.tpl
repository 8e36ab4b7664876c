{{/* Names are fixed: the webhook configurations allow one installation to a cluster. */}}
{{- define "sandgate.labels" -}}
app.kubernetes.io/name: sandgate
{{- end }}

{{- define "sandgate.names" -}}
{{- $service := printf "sandgate.%s.svc" .Release.Namespace }}
{{- concat (list $service (printf "%s.cluster.local" $service)) .Values.gateway.names | toJson }}
{{- end }}

{{- define "sandgate.config" -}}
{{- $account := printf "system:serviceaccount:%s:opensandbox-" .Values.server.namespace }}
{{- $own := `tls = { cert_file = "/etc/sandgate/tls/tls.crt", key_file = "/etc/sandgate/tls/tls.key" }` -}}
[tenants]
file = "/etc/sandgate/tenants/tenants.toml"
optional = true

[gateway]
listen = "[::]:8443"
{{- if .Values.gateway.behindTlsProxy }}
behind_tls_proxy = true
{{- else if .Values.gateway.tlsSecret }}
{{ $own | replace "/tls/" "/gateway-tls/" }}
{{- else if .Values.certManager }}
{{ $own }}
{{- else }}
managed_tls = true
{{- end }}

[upstream]
url = "http://sandgate-upstream.{{ .Values.server.namespace }}.svc:{{ .Values.server.port }}"
publish_secret = "{{ .Values.server.namespace }}/sandgate-server-tenants"
gateway_replicas = {{ .Values.replicas }}

[webhook]
listen = "[::]:9443"
{{- if .Values.certManager }}
{{ $own }}
{{- end }}
mode = {{ toJson .Values.webhook.mode }}
unmanaged_namespaces = {{ toJson .Values.webhook.unmanagedNamespaces }}
servers = {{ .Values.webhook.servers | default (list (print $account "server")) | toJson }}
controllers = {{ .Values.webhook.controllers | default (list (print $account "controller-manager")) | toJson }}
{{- if .Values.webhook.clientCaConfigMap }}
client_ca_file = "/etc/sandgate/client-ca/ca.crt"
client_names = {{ toJson .Values.webhook.clientNames }}
{{- end }}

[kubernetes]
namespace = "{{ .Release.Namespace }}"
state_secret = "sandgate-state"
lease = "sandgate"

[certificates]
names = {{ include "sandgate.names" . }}
{{- if .Values.scan.enabled }}

[scan]
interval_seconds = {{ int .Values.scan.intervalSeconds }}
{{- end }}

[admin]
listen = "[::]:9090"

[shutdown]
drain_seconds = 90
{{- with .Values.extraConfig }}

{{ . }}
{{- end }}
{{- end }}
