{{- /* The stock one. Not a default in values.yaml, where Helm would merge it into a user's. */}}
{{- $stock := fromYaml "spec: {replicas: 1, template: {spec: {restartPolicy: Never, tolerations: [{operator: Exists}]}}}" }}
# The server mounts this.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sandgate-server-template
  namespace: {{ .Values.server.namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
data:
  template.yaml: |
    {{- .Values.server.template | default $stock | toPrettyJson | nindent 4 }}
