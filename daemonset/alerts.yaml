# Prometheus rules. The chart puts its PodMonitor's job in place of "nodeplugin".
groups:
  - name: nodeplugin
    rules:
      - alert: NodepluginDown
        expr: up{job="nodeplugin"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}: the daemon does not answer, so no mixed container can start"
          description: Read its log. A kubelet restart can now fail pods with tickets.
      # A daemon whose pod is gone is no target, so it is not even down.
      - alert: NodepluginMissing
        expr: >-
          last_over_time((sum by (node) (nodeplugin_pool_containers{job="nodeplugin"}))[6h:1m]) > 0
          unless on (node) up{job="nodeplugin"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}: the daemon is gone, and containers had pools when it left"
          description: Check the DaemonSet's nodeSelector and tolerations, unless the node is gone too.
      - alert: NodepluginNotReady
        expr: nodeplugin_ready{job="nodeplugin"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}: the daemon cannot give out pools"
          description: nodeplugin status says why.
      - alert: NodepluginContainerWithoutPool
        expr: nodeplugin_containers_without_pool{job="nodeplugin"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}: a container asked for a pool and runs without one"
          description: nodeplugin status names it.
      - alert: NodepluginExclusiveCpusThrottled
        expr: increase(nodeplugin_pool_throttled_periods_total{job="nodeplugin"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}: a CPU quota stalled a container of pool {{ $labels.pool }}"
          description: nodeplugin verify finds the quota.
      - alert: NodepluginContainersWaiting
        expr: nodeplugin_containers_waiting{job="nodeplugin"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: containers are refused again and again"
          description: nodeplugin status gives each one's reason.
      # Ordinary pods may keep borrowed CPUs busy.
      - alert: NodepluginPoolBusy
        expr: >-
          rate(nodeplugin_pool_busy_seconds_total{job="nodeplugin"}[5m])
          > 0.9 * nodeplugin_pool_cpus{job="nodeplugin"}
          unless nodeplugin_pool_borrows{job="nodeplugin"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: pool {{ $labels.pool }} is over 90% busy"
          description: nodeplugin top shows who uses it.
      # Threads also wait for their own budget, but then the pool has time to spare.
      - alert: NodepluginPoolTooSmall
        expr: >-
          rate(nodeplugin_pool_wait_seconds_total{job="nodeplugin"}[5m])
          > 0.5 * nodeplugin_pool_cpus{job="nodeplugin"}
          and rate(nodeplugin_pool_busy_seconds_total{job="nodeplugin"}[5m])
          > 0.7 * nodeplugin_pool_cpus{job="nodeplugin"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: threads queue for pool {{ $labels.pool }}, which is too small"
          description: "kubectl nodeplugin top {{ $labels.node }} lists first the container that crowds it."
      - alert: NodepluginPoolFull
        expr: >-
          nodeplugin_pool_containers{job="nodeplugin"}
          >= nodeplugin_pool_max_containers{job="nodeplugin"}
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }}: pool {{ $labels.pool }} takes no more containers"
          description: Raise its maxContainers, or add a pool.
      - alert: NodepluginConfigNotApplied
        expr: nodeplugin_problems{job="nodeplugin", kind=~"config|policy"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: its config or policy is not in force"
          description: nodeplugin status says why. The last good one serves meanwhile.
      - alert: NodepluginCordonForgotten
        expr: max by (node, pool) (nodeplugin_pool_cordoned{job="nodeplugin"}) == 1
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: pool {{ $labels.pool }} has been cordoned for 12 hours"
          description: Uncordon it and rebalance, or take it out of the config.
      - alert: NodepluginProblem
        expr: nodeplugin_problems{job="nodeplugin", kind!~"runtime|without_pool|config|policy|held_back"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: an open problem of kind {{ $labels.kind }}"
          description: nodeplugin status describes it.
