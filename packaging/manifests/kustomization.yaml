# A base for kustomize. In your overlay, give `images:` a new name for localhost/machine-config.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - definitions.yaml
  - admission.yaml
  - operator.yaml
