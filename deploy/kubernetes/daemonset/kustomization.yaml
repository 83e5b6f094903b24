# One daemon on each node, for the pods of that node. example-job.yaml is one of those.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [daemonset.yaml]
images:
  - {name: opmux, newName: opmux, newTag: 0.1.0} # Where you have pushed it.
