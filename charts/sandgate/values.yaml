image:
  # Build it from the Dockerfile, and push it where your nodes can pull it.
  repository: sandgate
  # By default, the chart's appVersion.
  tag: ""
  pullSecrets: []

replicas: 2

resources:
  # The storage is for the audit log.
  requests: { cpu: 100m, memory: 64Mi, ephemeral-storage: 700Mi }
  limits: { memory: 512Mi }

nodeSelector: {}
tolerations: []
priorityClassName: ""

# The Secret whose key `tenants.toml` lists the tenants. You make it; until then there are none.
tenantsSecret: sandgate-tenants

# The OpenSandbox server. Its namespace must exist.
server:
  namespace: opensandbox-system
  # By default, `app.kubernetes.io/name: opensandbox-server`.
  podLabels: {}
  port: 80
  # Lets only sandgate reach it.
  networkPolicy: true
  # Its BatchSandbox template, if you have your own.
  template: {}

gateway:
  # A kubernetes.io/tls Secret. By default the gateway has the webhook's certificate.
  tlsSecret: ""
  # Serves plain HTTP, for an ingress that provides TLS.
  behindTlsProxy: false
  # Further names for the certificate that sandgate or cert-manager makes.
  names: []
  # `direct` calls sandboxes' pods itself. `server` goes through the OpenSandbox server's proxy.
  sandboxTraffic: direct
  # The only addresses that `direct` dials. By default, the private ranges.
  podCidrs: []
  # Turns previews on, as in `acme-previews.example`. Every name under it must lead to the gateway.
  previewDomain: ""
  # A kubernetes.io/tls Secret for `*.` and that domain. By default, sandgate or cert-manager adds
  # that name to its own certificate.
  previewTlsSecret: ""

webhook:
  mode: enforce
  unmanagedNamespaces: []
  # By default, the stock service accounts in the server's namespace.
  servers: []
  controllers: []
  # A ConfigMap whose key `ca.crt` signs the API server's client certificate, and its common names.
  clientCaConfigMap: ""
  clientNames: []

# Gets the certificate from cert-manager. sandgate then needs no access to webhook configurations.
certManager: false

# Publishes PolicyReports, if the cluster has that kind.
scan:
  enabled: true
  intervalSeconds: 3600

# Adds a PodMonitor and a PrometheusRule for the Prometheus operator, and a dashboard for Grafana.
monitoring: false

# The only namespaces whose pods may reach the admin port, which also answers the kubelet's probes.
metricsNamespaces: [monitoring]

# Reads Tenant, Project and Membership resources, and provisions their namespaces.
tenantResources:
  enabled: true
  # Provisions the namespaces of the tenants file too. Without it, their pods can reach each other.
  fileTenants: true
  # Lets projects inherit Secrets and ConfigMaps. sandgate can then give itself access to Secrets.
  inherit: false

# Serves /k8s, and /pools for the shared server.
kubernetesApi:
  enabled: true
  # Spares you a RoleBinding in each namespace that is not provisioned. sandgate's account can then
  # read every pod's log.
  allNamespaces: false

# Merged into sandgate.toml, as in `upstream: { proxy_capacity: 300 }`.
config: {}

# Further volumes by name, each mounted writable at /etc/sandgate/NAME, as in
# `issuer-ca: { configMap: { name: corp-ca } }`.
volumes: {}
