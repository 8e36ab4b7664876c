{{- if .Values.certManager }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: sandgate-self-signed
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
# The CA keeps its key, so a certificate that it signed stays valid when it is renewed.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: sandgate-ca
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: sandgate CA
  secretName: sandgate-ca
  duration: 87600h
  privateKey: { algorithm: ECDSA, rotationPolicy: Never }
  issuerRef: { name: sandgate-self-signed }
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: sandgate
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  ca: { secretName: sandgate-ca }
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: sandgate
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sandgate.labels" . | nindent 4 }}
spec:
  secretName: sandgate-tls
  dnsNames: {{ include "sandgate.names" . }}
  privateKey: { algorithm: ECDSA, rotationPolicy: Always }
  issuerRef: { name: sandgate }
{{- end }}
