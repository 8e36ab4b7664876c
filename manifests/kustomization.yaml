apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - sandgate.yaml
images:
  # Set newName to where you pushed the image.
  - name: sandgate
    newName: sandgate
