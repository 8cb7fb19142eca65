# This limits one namespace's use of shared CPUs. Each way to ask needs a line: a quota on one name
# leaves the others open. Add any names of your own from the config's `resources`, and any other
# DeviceClass that selects the driver's seats.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: shared-cpus
spec:
  hard:
    requests.openshift.io/shared-cpus: "2"
    requests.workload.openshift.io/enable-shared-cpus: "0"
    # A container that names no budget counts as none here. The config's maxBudget caps it.
    requests.nodeplugin.io/shared-cpu-percent: "100"
    shared-cpus.deviceclass.resource.k8s.io/devices: "2"
    # With dra.resource, the scheduler takes one of these for each container that asks by name.
    shared-cpus-by-resource.deviceclass.resource.k8s.io/devices: "2"
