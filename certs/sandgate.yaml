apiVersion: v1
kind: Namespace
metadata:
  name: sandgate-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
# Made from charts/sandgate by hack/manifests. Change it with an overlay.
---
# Otherwise sandboxes could take up the admin port's connections, and fail the probes.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: sandgate
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 8443 }, { port: 9443 }]
    - ports: [{ port: 9090 }]
      from:
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: ["monitoring","sandgate-system"]

---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandgate-only
  namespace: opensandbox-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: opensandbox-server
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: sandgate-system
          podSelector:
            matchLabels:
              app.kubernetes.io/name: sandgate
      ports:
        - port: 80

---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: sandgate
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
---
# sandgate fills this in. It is made here so that sandgate needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: sandgate-state
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
  annotations:
    # It holds the key of the audit log.
    helm.sh/resource-policy: keep
type: Opaque
---
# sandgate writes the server's tenants file here, and the server mounts it.
apiVersion: v1
kind: Secret
metadata:
  name: sandgate-server-tenants
  namespace: opensandbox-system
  labels:
    app.kubernetes.io/name: sandgate
type: Opaque
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
data:
  sandgate.toml: |
    [admin]
    listen = "[::]:9090"

    [certificates]
    names = ["sandgate.sandgate-system.svc", "sandgate.sandgate-system.svc.cluster.local"]

    [gateway]
    kubernetes_api = true
    listen = "[::]:8443"
    tls = { cert_file = "/etc/sandgate/tls/tls.crt", key_file = "/etc/sandgate/tls/tls.key" }

    [kubernetes]
    lease = "sandgate"
    namespace = "sandgate-system"
    state_secret = "sandgate-state"

    [scan]
    interval_seconds = 3600

    [shutdown]
    drain_seconds = 90

    [tenants]
    file = "/etc/sandgate/tenants/tenants.toml"
    optional = true

    [upstream]
    gateway_replicas = 2
    publish_secret = "opensandbox-system/sandgate-server-tenants"
    url = "http://sandgate-upstream.opensandbox-system.svc:80"

    [webhook]
    controllers = ["system:serviceaccount:opensandbox-system:opensandbox-controller-manager"]
    listen = "[::]:9443"
    mode = "enforce"
    servers = ["system:serviceaccount:opensandbox-system:opensandbox-server"]
    tls = { cert_file = "/etc/sandgate/tls/tls.crt", key_file = "/etc/sandgate/tls/tls.key" }
    unmanaged_namespaces = []
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandgate
  labels:
    app.kubernetes.io/name: sandgate
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [sandbox.opensandbox.io]
    resources: [batchsandboxes]
    verbs: [list, watch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [""]
    resources: [users]
    resourceNames: ["sandgate:tenant"]
    verbs: [impersonate]
  - apiGroups: [authentication.k8s.io]
    resources: [userextras/sandgate.io/tenant, userextras/sandgate.io/subject]
    verbs: [impersonate]
  - apiGroups: [sandbox.opensandbox.io]
    resources: [pools, sandboxsnapshots]
    verbs: [list]
  - apiGroups: [wgpolicyk8s.io]
    resources: [policyreports]
    resourceNames: [sandgate]
    verbs: [list, create, patch, delete]
---
# What the gateway may do for a tenant, in each namespace where this is bound to `sandgate:tenant`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandgate-tenant
  labels:
    app.kubernetes.io/name: sandgate
rules:
  - apiGroups: [sandbox.opensandbox.io]
    resources: [batchsandboxes, pools, sandboxsnapshots]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: ["", events.k8s.io]
    resources: [pods, pods/log, events, resourcequotas]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandgate-tenant-namespaces
  labels:
    app.kubernetes.io/name: sandgate
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sandgate
  labels:
    app.kubernetes.io/name: sandgate
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sandgate }
subjects:
  - { kind: ServiceAccount, name: sandgate, namespace: sandgate-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sandgate-tenant-namespaces
  labels:
    app.kubernetes.io/name: sandgate
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sandgate-tenant-namespaces }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: "sandgate:tenant" }

---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [sandgate-state]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [sandgate]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandgate-publisher
  namespace: opensandbox-system
  labels:
    app.kubernetes.io/name: sandgate
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [sandgate-server-tenants]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandgate }
subjects:
  - { kind: ServiceAccount, name: sandgate, namespace: sandgate-system }

---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandgate-publisher
  namespace: opensandbox-system
  labels:
    app.kubernetes.io/name: sandgate
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandgate-publisher }
subjects:
  - { kind: ServiceAccount, name: sandgate, namespace: sandgate-system }
---
apiVersion: v1
kind: Service
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  selector:
    app.kubernetes.io/name: sandgate
  ports:
    - { name: gateway, port: 8443, targetPort: gateway }
    - { name: webhook, port: 9443, targetPort: webhook }
---
# Headless, so that the gateway sees each replica of the server.
apiVersion: v1
kind: Service
metadata:
  name: sandgate-upstream
  namespace: opensandbox-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: opensandbox-server
  ports:
    - { name: http, port: 80 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      app.kubernetes.io/name: sandgate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sandgate
      annotations:
        sandgate.io/config: "64ac811fac2e94b5"
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      serviceAccountName: sandgate
      # The delay and the drain of `[shutdown]`, and a little more.
      terminationGracePeriodSeconds: 105
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: sandgate
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: sandgate
      # A tenant with nodes of its own may be privileged there.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: node-restriction.kubernetes.io/sandgate-tenant, operator: DoesNotExist }
      containers:
        - name: sandgate
          image: sandgate:0.1.0
          args: [serve, --config, /etc/sandgate/config/sandgate.toml]
          ports:
            - { name: gateway, containerPort: 8443 }
            - { name: webhook, containerPort: 9443 }
            - { name: admin, containerPort: 9090 }
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/sandgate/config, readOnly: true }
            - { name: tenants, mountPath: /etc/sandgate/tenants, readOnly: true }
            - { name: tls, mountPath: /etc/sandgate/tls, readOnly: true }
      volumes:
        - name: config
          configMap:
            name: sandgate
        - name: tenants
          secret:
            optional: true
            secretName: sandgate-tenants
        - name: tls
          secret:
            secretName: sandgate-tls
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  annotations:
    cert-manager.io/inject-ca-from: sandgate-system/sandgate
  labels:
    app.kubernetes.io/name: sandgate
  name: sandgate
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      path: /mutate
      port: 9443
  failurePolicy: Fail
  matchConditions:
  - expression: request.operation != 'UPDATE' || !has(oldObject.metadata.deletionTimestamp)
      || object.?spec != oldObject.?spec || object.metadata.?labels != oldObject.metadata.?labels
      || object.metadata.?annotations != oldObject.metadata.?annotations
    name: not-just-finalizing
  name: mutate.sandgate.io
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - sandbox.opensandbox.io
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    resources:
    - batchsandboxes
    - pools
    - sandboxsnapshots
    scope: Namespaced
  sideEffects: None
  timeoutSeconds: 10
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  annotations:
    cert-manager.io/inject-ca-from: sandgate-system/sandgate
  labels:
    app.kubernetes.io/name: sandgate
  name: sandgate
webhooks:
- admissionReviewVersions:
  - v1
  clientConfig:
    service:
      name: sandgate
      namespace: sandgate-system
      path: /validate
      port: 9443
  failurePolicy: Fail
  matchConditions:
  - expression: request.operation != 'UPDATE' || !has(oldObject.metadata.deletionTimestamp)
      || object.?spec != oldObject.?spec || object.metadata.?labels != oldObject.metadata.?labels
      || object.metadata.?annotations != oldObject.metadata.?annotations
    name: not-just-finalizing
  name: validate.sandgate.io
  rules:
  - apiGroups:
    - sandbox.opensandbox.io
    apiVersions:
    - '*'
    operations:
    - CREATE
    - UPDATE
    resources:
    - batchsandboxes
    - pools
    - sandboxsnapshots
    scope: Namespaced
  sideEffects: None
  timeoutSeconds: 10

---
# The CA keeps its key, so a certificate that it signed stays valid when it is renewed.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: sandgate-ca
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  isCA: true
  commonName: sandgate CA
  secretName: sandgate-ca
  duration: 87600h
  privateKey: { algorithm: ECDSA, rotationPolicy: Never }
  issuerRef: { name: sandgate-self-signed }
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  secretName: sandgate-tls
  dnsNames: ["sandgate.sandgate-system.svc","sandgate.sandgate-system.svc.cluster.local"]
  privateKey: { algorithm: ECDSA, rotationPolicy: Always }
  issuerRef: { name: sandgate }

---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: sandgate-self-signed
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
spec:
  ca: { secretName: sandgate-ca }
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: sandgate
  namespace: sandgate-system
  labels:
    app.kubernetes.io/name: sandgate
