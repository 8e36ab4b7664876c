{{- if .Values.monitoring }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sandgate
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "sandgate.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: sandgate
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sandgate-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  sandgate.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
