apiVersion: v1
kind: Namespace
metadata:
  name: sandgate-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
