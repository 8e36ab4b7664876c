apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandgate
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: {{- include "sandgate.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandgate.labels" . | nindent 8 }}
      annotations:
        sandgate.io/config: {{ include "sandgate.config" . | sha256sum | trunc 16 | quote }}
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
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "sandgate.labels" $ | nindent 14 }}
        {{- end }}
      # A tenant with nodes of its own may be privileged there.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: node-restriction.kubernetes.io/sandgate-tenant, operator: DoesNotExist }
      {{- range $field, $value := dict "imagePullSecrets" .Values.image.pullSecrets "nodeSelector" .Values.nodeSelector "tolerations" .Values.tolerations "priorityClassName" .Values.priorityClassName }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      {{- $volumes := dict "config" (dict "configMap" (dict "name" "sandgate")) }}
      {{- $_ := set $volumes "tenants" (dict "secret" (dict "secretName" .Values.tenantsSecret "optional" true)) }}
      {{- if .Values.certManager }}
      {{- $_ := set $volumes "tls" (dict "secret" (dict "secretName" "sandgate-tls")) }}
      {{- end }}
      {{- with .Values.gateway.tlsSecret }}
      {{- $_ := set $volumes "gateway-tls" (dict "secret" (dict "secretName" .)) }}
      {{- end }}
      {{- with .Values.gateway.previewTlsSecret }}
      {{- $_ := set $volumes "preview-tls" (dict "secret" (dict "secretName" .)) }}
      {{- end }}
      {{- with .Values.webhook.clientCaConfigMap }}
      {{- $_ := set $volumes "client-ca" (dict "configMap" (dict "name" .)) }}
      {{- end }}
      {{- $_ := merge $volumes .Values.volumes }}
      containers:
        - name: sandgate
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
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
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            {{- range $name, $_ := $volumes }}
            - { name: {{ $name }}, mountPath: /etc/sandgate/{{ $name }}, readOnly: {{ not (hasKey $.Values.volumes $name) }} }
            {{- end }}
            - { name: sandgate-audit, mountPath: /var/log/sandgate }
      volumes:
        - { name: sandgate-audit, emptyDir: {} }
        {{- range $name, $source := $volumes }}
        - name: {{ $name }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sandgate
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sandgate.labels" . | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  name: sandgate
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  selector: {{- include "sandgate.labels" . | nindent 4 }}
  ports:
    - { name: gateway, port: 8443, targetPort: gateway }
    - { name: webhook, port: 9443, targetPort: webhook }
---
# Otherwise sandboxes could take up the admin port's connections, and fail the probes.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandgate
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "sandgate.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 8443 }, { port: 9443 }]
    - ports: [{ port: 9090 }]
      from:
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: {{ append .Values.metricsNamespaces .Release.Namespace | toJson }}
