{{- /* The stock one. Not a default in values.yaml, where Helm would merge it into a user's. */}}
{{- $stock := fromYaml "spec: {replicas: 1, template: {spec: {restartPolicy: Never, tolerations: [{operator: Exists}]}}}" }}
{{- $template := .Values.server.template | default $stock | deepCopy }}
{{- $shared := dict "key" "node-restriction.kubernetes.io/sandgate-tenant" "operator" "DoesNotExist" }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $nodes := (((($template.spec).template).spec).affinity).nodeAffinity | default dict }}
{{- $terms := (index $nodes $required).nodeSelectorTerms }}
{{- /* Terms are alternatives, so each needs it. An empty one matches no node, and must stay so. */}}
{{- range $terms }}
{{- if or .matchExpressions .matchFields }}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $shared | uniq) }}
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
    {{- mergeOverwrite $template $stamps | toPrettyJson | nindent 4 }}
