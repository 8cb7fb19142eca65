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
          description: Read its log. Do not restart the kubelet until it is back.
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
      - alert: NodepluginPoolBusy
        expr: >-
          rate(nodeplugin_pool_busy_seconds_total{job="nodeplugin"}[5m])
          > 0.9 * nodeplugin_pool_cpus{job="nodeplugin"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: pool {{ $labels.pool }} is over 90% busy"
          description: nodeplugin top shows who uses it.
      - alert: NodepluginPoolFull
        expr: >-
          nodeplugin_pool_containers{job="nodeplugin"}
          >= nodeplugin_pool_max_containers{job="nodeplugin"}
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }}: pool {{ $labels.pool }} takes no more containers"
          description: Raise its maxContainers, or add a pool.
      - alert: NodepluginProblem
        expr: nodeplugin_problems{job="nodeplugin", kind!~"runtime|without_pool"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }}: an open problem of kind {{ $labels.kind }}"
          description: nodeplugin status describes it.
