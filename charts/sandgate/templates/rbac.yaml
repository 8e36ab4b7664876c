apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandgate
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandgate
  labels: {{- include "sandgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [list, watch]
  - apiGroups: [sandbox.opensandbox.io]
    resources: [batchsandboxes, sandboxsnapshots]
    verbs: [list, watch, patch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  {{- if .Values.kubernetesApi.enabled }}
  - apiGroups: [""]
    resources: [users]
    resourceNames: ["sandgate:tenant"]
    verbs: [impersonate]
  - apiGroups: [authentication.k8s.io]
    resources: [userextras/sandgate.io/tenant, userextras/sandgate.io/subject]
    verbs: [impersonate]
  {{- end }}
  {{- if .Values.tenantResources.enabled }}
  - apiGroups: [sandgate.io]
    resources: [tenants]
    verbs: [get, list, watch, patch]
  - apiGroups: [sandgate.io]
    resources: [projects, memberships]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [sandgate.io]
    resources: [tenants/status, projects/status, memberships/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  {{- range $group, $resources := dict "" (list "resourcequotas" "limitranges") "networking.k8s.io" (list "networkpolicies") "rbac.authorization.k8s.io" (list "rolebindings") }}
  - apiGroups: [{{ quote $group }}]
    resources: {{ toJson $resources }}
    verbs: [create]
  - apiGroups: [{{ quote $group }}]
    resources: {{ toJson $resources }}
    resourceNames: [sandgate, sandgate-inherit, sandgate-peers]
    verbs: [get, list, watch, update, delete]
  {{- end }}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [sandgate-tenant{{ if .Values.tenantResources.inherit }}, sandgate-inherit{{ end }}]
    verbs: [bind]
  {{- end }}
  {{- if .Values.scan.enabled }}
  - apiGroups: [sandbox.opensandbox.io]
    resources: [pools]
    verbs: [list]
  - apiGroups: [wgpolicyk8s.io]
    resources: [policyreports]
    resourceNames: [sandgate]
    verbs: [list, create, patch, delete]
  {{- end }}
  {{- if or (not .Values.certManager) (include "sandgate.settings" . | fromYaml).webhook.secret_path }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [sandgate]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sandgate
  labels: {{- include "sandgate.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sandgate }
subjects:
  - { kind: ServiceAccount, name: sandgate, namespace: {{ .Release.Namespace }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandgate
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [sandgate-state]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandgate
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandgate }
subjects:
  - { kind: ServiceAccount, name: sandgate, namespace: {{ .Release.Namespace }} }
