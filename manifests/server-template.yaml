# For the OpenSandbox server's `batchsandbox_template_file`; docs/webhook.md says when to use it.
# It holds what sandgate would stamp, so a create makes one webhook call and not two.
metadata:
  labels:
    opensandbox.io/sandgate-stamped: "true"
spec:
  replicas: 1
  template:
    spec:
      restartPolicy: Never
      # As in the server's own template. Remove it to keep sandboxes off tainted nodes.
      tolerations:
        - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: node-restriction.kubernetes.io/sandgate-tenant
                    operator: DoesNotExist
