# This pod has a thread that never sleeps, and a helper process. It needs no annotation.
# Within 10 s the helper is on the pool, and the busy thread has the exclusive CPU to itself.
apiVersion: v1
kind: Pod
metadata: {name: poller}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: busybox:1.37
      command: [sh, -c, "sleep 1000000 & exec sha1sum /dev/zero"]
      resources:
        limits: {cpu: 1, memory: 64Mi, openshift.io/shared-cpus: 1}
