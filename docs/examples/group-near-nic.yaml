# These pods share the pool that is nearest to the NIC. With the webhook they share a node too.
apiVersion: apps/v1
kind: Deployment
metadata: {name: cell}
spec:
  replicas: 2
  selector:
    matchLabels: {nodeplugin.io/group: cell-7}
  template:
    metadata:
      labels: {nodeplugin.io/group: cell-7}
      annotations:
        nodeplugin.io/near: nic:ens1f0  # This is the pod's interface, or else the host's.
        nodeplugin.io/coschedule: required
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: busybox:1.37
          command: [sleep, "1000000"]
          resources:
            limits: {cpu: 1, memory: 64Mi, openshift.io/shared-cpus: 1}
