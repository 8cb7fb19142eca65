# This policy fits every machine that `nodeplugin setup --system-cores 1 --shared-cores-per numa=N` prepared.
apiVersion: nodeplugin.io/v1alpha1
kind: SharedCpuPolicy
metadata:
  name: everywhere
spec:
  maxUnavailable: 3
  config: {sharedCpus: auto, systemCores: 1, splitBy: numa, onChange: move}
---
# To try a change on one node first, make it here and run:
#   kubectl label node NODE nodeplugin.io/canary=true
apiVersion: nodeplugin.io/v1alpha1
kind: SharedCpuPolicy
metadata:
  name: canary
spec:
  priority: 10
  nodeSelector:
    matchLabels: {nodeplugin.io/canary: "true"}
  config: {sharedCpus: auto, systemCores: 1, splitBy: numa, onChange: move, maxContainers: 32}
