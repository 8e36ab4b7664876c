{{- if .Values.tenantResources.inherit }}
# sandgate binds this to itself in the namespaces of tenants that inherit something.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandgate-inherit
  labels: {{- include "sandgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, create, update, delete]
---
{{- end }}
# What the gateway may do for a tenant, in each namespace where this is bound to `sandgate:tenant`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandgate-tenant
  labels: {{- include "sandgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [sandbox.opensandbox.io]
    resources: [batchsandboxes, pools, sandboxsnapshots]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: ["", events.k8s.io]
    resources: [pods, pods/log, events, resourcequotas]
    verbs: [get, list, watch]
{{- if .Values.kubernetesApi.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandgate-tenant-namespaces
  labels: {{- include "sandgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
{{- range prepend (ternary (list "sandgate-tenant") list .Values.kubernetesApi.allNamespaces) "sandgate-tenant-namespaces" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ . }}
  labels: {{- include "sandgate.labels" $ | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ . }} }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: "sandgate:tenant" }
{{- end }}
{{- end }}
