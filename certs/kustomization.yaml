# `kubectl apply -k certs` installs sandgate with its certificate from cert-manager.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - sandgate.yaml
images:
  # Set newName to where you pushed the image.
  - name: sandgate
    newName: sandgate
