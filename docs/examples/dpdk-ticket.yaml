# This pod runs DPDK on one exclusive CPU, and spends no core on its main lcore.
# It needs no NIC and no huge pages.
apiVersion: v1
kind: Pod
metadata: {name: testpmd}
spec:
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
        limits: {cpu: 1, memory: 600Mi, openshift.io/shared-cpus: 1}
