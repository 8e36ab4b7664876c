{{/* Names are fixed: the webhook configurations allow one installation to a cluster. */}}
{{- define "sandgate.labels" -}}
app.kubernetes.io/name: sandgate
{{- end }}

{{/* Not a default in values.yaml, where Helm would merge it with the labels that a user gives. */}}
{{- define "sandgate.serverLabels" -}}
{{ .Values.server.podLabels | default (dict "app.kubernetes.io/name" "opensandbox-server") | toYaml }}
{{- end }}

{{- define "sandgate.names" -}}
{{- $service := printf "sandgate.%s.svc" .Release.Namespace }}
{{- $names := concat (list $service (printf "%s.cluster.local" $service)) .Values.gateway.names }}
{{- if and .Values.gateway.previewDomain (not .Values.gateway.previewTlsSecret) }}
{{- $names = append $names (.Values.gateway.previewDomain | trimPrefix "*." | splitList ":" | first | trimSuffix "." | print "*.") }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{- define "sandgate.files" -}}
tls: { cert_file: /etc/sandgate/{{ . }}/tls.crt, key_file: /etc/sandgate/{{ . }}/tls.key }
{{- end }}

{{- define "sandgate.defaults" -}}
{{- $account := printf "system:serviceaccount:%s:opensandbox-" .Values.server.namespace -}}
tenants:
  file: /etc/sandgate/tenants/tenants.toml
  optional: true
{{- if .Values.tenantResources.enabled }}
  resources: true
provisioning:
  file_tenants: {{ .Values.tenantResources.fileTenants }}
  platform_namespaces: {{ list .Values.server.namespace .Release.Namespace | uniq | toJson }}
{{- end }}
gateway:
  listen: "[::]:8443"
  kubernetes_api: {{ .Values.kubernetesApi.enabled }}
  sandbox_traffic: {{ .Values.gateway.sandboxTraffic }}
  {{- with .Values.gateway.podCidrs }}
  pod_cidrs: {{ toJson . }}
  {{- end }}
  {{- with .Values.gateway.previewDomain }}
  preview_domain: {{ quote . }}
  {{- end }}
  {{- if .Values.gateway.previewTlsSecret }}
  preview_{{ include "sandgate.files" "preview-tls" }}
  {{- end }}
  {{- if .Values.gateway.behindTlsProxy }}
  behind_tls_proxy: true
  {{- else if .Values.gateway.tlsSecret }}
  {{ include "sandgate.files" "gateway-tls" }}
  {{- else if .Values.certManager }}
  {{ include "sandgate.files" "tls" }}
  {{- else }}
  managed_tls: true
  {{- end }}
upstream:
  url: http://sandgate-upstream.{{ .Values.server.namespace }}.svc:{{ .Values.server.port }}
  publish_secret: {{ .Values.server.namespace }}/sandgate-server-tenants
  gateway_replicas: {{ max 1 .Values.replicas }}
webhook:
  listen: "[::]:9443"
  secret_path: {{ not .Values.webhook.clientCaConfigMap }}
  {{- if .Values.certManager }}
  {{ include "sandgate.files" "tls" }}
  {{- end }}
  own_user: system:serviceaccount:{{ .Release.Namespace }}:sandgate
  mode: {{ .Values.webhook.mode }}
  unmanaged_namespaces: {{ toJson .Values.webhook.unmanagedNamespaces }}
  servers: {{ .Values.webhook.servers | default (list (print $account "server")) | toJson }}
  controllers: {{ .Values.webhook.controllers | default (list (print $account "controller-manager")) | toJson }}
  {{- if .Values.webhook.clientCaConfigMap }}
  client_ca_file: /etc/sandgate/client-ca/ca.crt
  client_names: {{ toJson .Values.webhook.clientNames }}
  {{- else if .Values.webhook.clientNames }}
  {{- fail "webhook.clientNames needs webhook.clientCaConfigMap" }}
  {{- end }}
kubernetes:
  namespace: {{ quote .Release.Namespace }}
  state_secret: sandgate-state
  lease: sandgate
certificates:
  names: {{ include "sandgate.names" . }}
{{- if .Values.scan.enabled }}
scan:
  interval_seconds: {{ int .Values.scan.intervalSeconds }}
{{- end }}
{{- if not (dig "audit" "file" "" .Values.config) }}
audit:
  file: /var/log/sandgate/audit.jsonl
  print: true
  max_file_bytes: 10485760
{{- end }}
admin:
  listen: "[::]:9090"
shutdown:
  drain_seconds: 90
{{- end }}

{{/* toToml would write whole numbers from a values file as floats. */}}
{{- define "sandgate.toml" -}}
{{- $parts := list }}
{{- if kindIs "map" . }}
{{- range $key, $value := . }}
{{- $parts = append $parts (printf "%s = %s" $key (include "sandgate.toml" $value)) }}
{{- end }}
{{- printf "{ %s }" (join ", " $parts) }}
{{- else if kindIs "slice" . }}
{{- range . }}
{{- $parts = append $parts (include "sandgate.toml" .) }}
{{- end }}
{{- printf "[%s]" (join ", " $parts) }}
{{- else }}
{{- toJson . }}
{{- end }}
{{- end }}

{{- define "sandgate.settings" -}}
{{ mergeOverwrite (include "sandgate.defaults" . | fromYaml) .Values.config | toYaml }}
{{- end }}

{{- define "sandgate.config" -}}
{{- range $table, $keys := include "sandgate.settings" . | fromYaml -}}
[{{ $table }}]
{{- range $key, $value := $keys }}
{{ $key }} = {{ include "sandgate.toml" $value }}
{{- end }}

{{ end }}
{{- end }}
