# A pool of daemons for the whole cluster. It needs the Secret opmux-token; see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, scaling.yaml]
labels:
  - pairs:
      app.kubernetes.io/name: opmux
      app.kubernetes.io/component: pool
    includeSelectors: true
images:
  - {name: opmux, newName: opmux, newTag: 0.1.0} # Where you have pushed it.
