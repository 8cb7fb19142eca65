# Written by hack/render, with --set=config.sharedCpus=2-3
---
# Source: nodeplugin/templates/daemon/account.yaml
# Without dra.enabled or fleet.enabled it is bound to no role, and its token is not mounted.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeplugin
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
automountServiceAccountToken: false
---
# Source: nodeplugin/templates/daemon/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodeplugin
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
data:
  config.yaml: |
    sharedCpus: 2-3
---
# Source: nodeplugin/templates/daemon/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodeplugin
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeplugin
      app.kubernetes.io/instance: "nodeplugin"
      app.kubernetes.io/component: daemon
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # The new daemon stands by, and takes over as the old one leaves.
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodeplugin
        app.kubernetes.io/instance: "nodeplugin"
        app.kubernetes.io/component: daemon
    spec:
      serviceAccountName: nodeplugin
      automountServiceAccountToken: false
      enableServiceLinks: false
      # To see workloads' threads under the ids that cgroup files use.
      hostPID: true
      priorityClassName: "system-node-critical"
      terminationGracePeriodSeconds: 10
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: daemon
          image: "localhost/nodeplugin:0.2.0"
          imagePullPolicy: IfNotPresent
          # Under cgroup v2, a process cannot move threads that lie outside its cgroup namespace.
          command: [nsenter, --cgroup=/proc/1/ns/cgroup, nodeplugin]
          args:
            - run
            - --config=/etc/nodeplugin/config.yaml
            - --log-format=text
            - --metrics-address=:9464
            - "--kubelet-dir=/var/lib/kubelet"
            - "--device-plugin-dir=/var/lib/kubelet/device-plugins"
            - "--nri-socket=/var/run/nri/nri.sock"
          ports:
            - name: metrics
              containerPort: 9464
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /standbyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            # The sockets and the cgroup files are root's.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                # To set the affinity of workloads' threads, for guard and for moves.
                - SYS_NICE
                # To enter the host's cgroup namespace, and a pod's network namespace for `near: nic:`.
                - SYS_ADMIN
                # To open those namespaces, and the kubelet's config, under /proc/PID.
                - SYS_PTRACE
            seccompProfile: {type: RuntimeDefault}
            # The default profile and label deny the host's sockets and other processes' /proc.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            # The whole directory and no subPath, so that a change reaches the running daemon.
            - name: config
              mountPath: /etc/nodeplugin
              readOnly: true
            # Grants, and the files that workloads see. The runtime mounts them by this very path.
            - name: run
              mountPath: "/run/nodeplugin"
              readOnly: false
            # Cordons, sticky history and the last good config.
            - name: state
              mountPath: "/var/lib/nodeplugin"
              readOnly: false
            # The kubelet's registration socket, and ours.
            - name: device-plugins
              mountPath: "/var/lib/kubelet/device-plugins"
              readOnly: false
            # Which CPUs the kubelet gives out. The rest of its directory holds pods' secrets.
            - name: pod-resources
              mountPath: "/var/lib/kubelet/pod-resources"
              readOnly: true
            # The host's network interfaces, which a pod's own sysfs hides, and the topology.
            - name: sysfs
              mountPath: "/sys"
              readOnly: true
            # Lifting CPU quotas, and capping budgets.
            - name: cgroups
              mountPath: "/sys/fs/cgroup"
              readOnly: false
            # The runtime's NRI socket.
            - name: nri
              mountPath: "/var/run/nri"
              readOnly: true
            # The CRI socket, through which a running container is moved or repaired.
            - name: cri-0
              mountPath: "/run/containerd"
              readOnly: true
              mountPropagation: HostToContainer
            # The CRI socket, through which a running container is moved or repaired.
            - name: cri-1
              mountPath: "/run/k3s/containerd"
              readOnly: true
              mountPropagation: HostToContainer
            # The CRI socket, through which a running container is moved or repaired.
            - name: cri-2
              mountPath: "/run/crio"
              readOnly: true
              mountPropagation: HostToContainer
            # Telling systemd of a lifted quota, which daemon-reload would otherwise put back.
            - name: dbus
              mountPath: "/run/dbus"
              readOnly: true
            # Pods' network namespaces, to find the device behind a NIC.
            - name: netns
              mountPath: "/run/netns"
              readOnly: true
              mountPropagation: HostToContainer
        - name: keeper
          image: "localhost/nodeplugin:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - keep
            - --log-format=text
            - "--nri-socket=/var/run/nri/nri.sock"
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              memory: 16Mi
          securityContext:
            # The runtime's socket is root's.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: run, mountPath: /run/nodeplugin, readOnly: true}
            - {name: nri, mountPath: "/var/run/nri", readOnly: true}
      volumes:
        - name: config
          configMap:
            name: nodeplugin
        - name: run
          hostPath: {path: "/run/nodeplugin", type: DirectoryOrCreate}
        - name: state
          hostPath: {path: "/var/lib/nodeplugin", type: DirectoryOrCreate}
        - name: device-plugins
          hostPath: {path: "/var/lib/kubelet/device-plugins", type: DirectoryOrCreate}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: DirectoryOrCreate}
        - name: sysfs
          hostPath: {path: "/sys", type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: "/sys/fs/cgroup", type: DirectoryOrCreate}
        - name: nri
          hostPath: {path: "/var/run/nri", type: DirectoryOrCreate}
        - name: cri-0
          hostPath: {path: "/run/containerd", type: DirectoryOrCreate}
        - name: cri-1
          hostPath: {path: "/run/k3s/containerd", type: DirectoryOrCreate}
        - name: cri-2
          hostPath: {path: "/run/crio", type: DirectoryOrCreate}
        - name: dbus
          hostPath: {path: "/run/dbus", type: DirectoryOrCreate}
        - name: netns
          hostPath: {path: "/run/netns", type: DirectoryOrCreate}
---
# Source: nodeplugin/templates/priority-quota.yaml
apiVersion: v1
kind: ResourceQuota
metadata:
  name: nodeplugin
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
spec:
  # It is there to exist, and limits nothing.
  hard: {pods: "1M"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-node-critical"]}
