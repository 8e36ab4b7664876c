apiVersion: v1
kind: ConfigMap
metadata:
  name: sandgate
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
data:
  sandgate.toml: |
    {{- include "sandgate.config" . | trim | nindent 4 }}
---
# sandgate fills this in. It is made here so that sandgate needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: sandgate-state
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
  annotations:
    # It holds the key of the audit log.
    helm.sh/resource-policy: keep
type: Opaque
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: sandgate
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
