{{- $template := deepCopy .Values.server.template }}
{{- $shared := dict "key" "node-restriction.kubernetes.io/sandgate-tenant" "operator" "DoesNotExist" }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := dig "spec" "template" "spec" "affinity" "nodeAffinity" $required "nodeSelectorTerms" list $template }}
{{- /* Terms are alternatives, so each needs it. An empty one matches no node, and must stay so. */}}
{{- range $terms }}
{{- if or .matchExpressions .matchFields }}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $shared) }}
{{- end }}
{{- end }}
{{- $terms = $terms | default (list (dict "matchExpressions" (list $shared))) }}
{{- $pod := dict "affinity" (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) }}
{{- $labels := dict "opensandbox.io/sandgate-stamped" "true" }}
{{- $stamps := dict "metadata" (dict "labels" $labels) "spec" (dict "template" (dict "spec" $pod)) }}
# The server mounts this. With it, a create takes one webhook call and not two.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sandgate-server-template
  namespace: {{ .Values.server.namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
data:
  template.yaml: |
    {{- mergeOverwrite $template $stamps | toYaml | nindent 4 }}
