# memcached runs unmodified. Its worker gets the exclusive CPU, and its other threads get the pool.
apiVersion: v1
kind: Pod
metadata:
  name: memcached
  annotations: {nodeplugin.io/pin: mc-worker}
spec:
  containers:
    - name: app
      image: memcached:1.6
      command: [memcached, --threads=1]
      securityContext: {runAsUser: 11211}
      resources:
        limits: {cpu: 1, memory: 128Mi, openshift.io/shared-cpus: 1}
