# This pod keeps its housekeeping on its pool, even when it is moved to another pool.
# To see that, run `nodeplugin drain POOL` on the node, and then `kubectl logs follower`.
apiVersion: v1
kind: Pod
metadata: {name: follower}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1.37
      command:
        - sh
        - -c
        - |
          sleep 1000000 &
          chores=$!
          while sleep 1; do  # One second is well within a move's grace time.
            read -r now </run/shared-cpus/shared
            [ "$now" = "$last" ] && continue
            taskset -pc "$now" $chores >/dev/null && echo "housekeeping is on CPUs $now"
            last=$now
          done
      resources:
        limits: {cpu: 1, memory: 64Mi, openshift.io/shared-cpus: 1}
