# sandgate writes the server's tenants file here, and the server mounts it.
apiVersion: v1
kind: Secret
metadata:
  name: sandgate-server-tenants
  namespace: {{ .Values.server.namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
type: Opaque
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandgate-publisher
  namespace: {{ .Values.server.namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [sandgate-server-tenants]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandgate-publisher
  namespace: {{ .Values.server.namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandgate-publisher }
subjects:
  - { kind: ServiceAccount, name: sandgate, namespace: {{ .Release.Namespace }} }
---
# Headless, so that the gateway sees each replica of the server.
apiVersion: v1
kind: Service
metadata:
  name: sandgate-upstream
  namespace: {{ .Values.server.namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "sandgate.serverLabels" . | nindent 4 }}
  ports:
    - { name: http, port: {{ .Values.server.port }} }
{{- if .Values.server.networkPolicy }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandgate-only
  namespace: {{ .Values.server.namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "sandgate.serverLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ .Release.Namespace }}
          podSelector:
            matchLabels: {{- include "sandgate.labels" . | nindent 14 }}
      ports:
        - port: {{ .Values.server.port }}
{{- end }}
