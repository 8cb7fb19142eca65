# This is the pod of dpdk-ticket.yaml, but it asks for its pool with a DRA claim.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: pool}
spec:
  spec:
    devices:
      requests:
        - name: seat
          exactly: {deviceClassName: shared-cpus}
---
apiVersion: v1
kind: Pod
metadata: {name: testpmd}
spec:
  resourceClaims: [{name: pool, resourceClaimTemplateName: pool}]
  containers:
    - name: app
      image: registry.example.com/dpdk  # any with a shell and dpdk-testpmd
      command:
        - sh
        - -c
        # The main lcore runs on the pool, and the one that forwards on the exclusive CPU.
        - >-
          exec dpdk-testpmd --lcores "0@($SHARED_CPUS),1@$EXCLUSIVE_CPUS"
          --no-huge -m 256 --no-pci --vdev net_null0 --
          --total-num-mbufs 2048 --auto-start --stats-period 2
      resources:
        limits: {cpu: 1, memory: 600Mi}
        claims: [{name: pool}]
