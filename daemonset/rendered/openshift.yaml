# Written by hack/render, with --set=config.sharedCpus=2-3 --set=openshift.enabled=true --set=webhook.enabled=true,webhook.certificate.source=openshift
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
      annotations:
        target.workload.openshift.io/management: '{"effect": "PreferredDuringScheduling"}'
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
            # Whether OpenShift's kubelet offers its own shared-CPU resource.
            - name: openshift
              mountPath: "/etc/kubernetes"
              readOnly: true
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
        - name: openshift
          hostPath: {path: "/etc/kubernetes", type: DirectoryOrCreate}
---
# Source: nodeplugin/templates/daemon/openshift.yaml
# Allows what the DaemonSet asks for, to its service account alone.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: nodeplugin.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.2.0"
users:
  - system:serviceaccount:nodeplugin:nodeplugin
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPID: true
allowHostPorts: false
allowPrivilegeEscalation: false
allowPrivilegedContainer: false
allowedCapabilities:
  # To set the affinity of workloads' threads, for guard and for moves.
  - SYS_NICE
  # To enter the host's cgroup namespace, and a pod's network namespace for `near: nic:`.
  - SYS_ADMIN
  # To open those namespaces, and the kubelet's config, under /proc/PID.
  - SYS_PTRACE
requiredDropCapabilities: [ALL]
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [configMap, hostPath]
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
      - {scopeName: PriorityClass, operator: In, values: ["system-node-critical","system-cluster-critical"]}
---
# Source: nodeplugin/templates/webhook/account.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeplugin-webhook.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
rules:
  # Whether the pod's namespace allows shared CPUs.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  # What the node in spec.nodeName offers, and whether a group's node is cordoned.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # Where a group's members run.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
# Source: nodeplugin/templates/webhook/account.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeplugin-webhook.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeplugin-webhook.nodeplugin}
subjects:
  - kind: ServiceAccount
    name: nodeplugin-webhook
    namespace: "nodeplugin"
---
# Source: nodeplugin/templates/webhook/account.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeplugin-webhook
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
---
# Source: nodeplugin/templates/webhook/configurations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: nodeplugin-webhook.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
  annotations:
    service.beta.openshift.io/inject-cabundle: "true"
webhooks:
  - name: mutate.nodeplugin.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service:
        name: nodeplugin-webhook
        namespace: "nodeplugin"
        path: /mutate
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchExpressions:
        - {key: nodeplugin.io/group, operator: Exists}
    # The API server decides this by itself, so an outage blocks no other pod.
    matchConditions:
      - name: asks-for-shared-cpus
        expression: >-
          (object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : []))
          .exists(c, has(c.resources) && has(c.resources.limits) &&
          ["openshift.io/shared-cpus","workload.openshift.io/enable-shared-cpus","nodeplugin.io/shared-cpu-percent"]
          .exists(name, name in c.resources.limits && c.resources.limits[name] != "0"))
---
# Source: nodeplugin/templates/webhook/configurations.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: nodeplugin-webhook.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
  annotations:
    service.beta.openshift.io/inject-cabundle: "true"
webhooks:
  - name: validate.nodeplugin.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    clientConfig:
      service:
        name: nodeplugin-webhook
        namespace: "nodeplugin"
        path: /validate
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    # The API server decides this by itself, so an outage blocks no other pod.
    matchConditions:
      - name: asks-for-shared-cpus
        expression: >-
          (object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : []))
          .exists(c, has(c.resources) && has(c.resources.limits) &&
          ["openshift.io/shared-cpus","workload.openshift.io/enable-shared-cpus","nodeplugin.io/shared-cpu-percent"]
          .exists(name, name in c.resources.limits && c.resources.limits[name] != "0"))
---
# Source: nodeplugin/templates/webhook/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodeplugin-webhook
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeplugin
      app.kubernetes.io/instance: "nodeplugin"
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodeplugin
        app.kubernetes.io/instance: "nodeplugin"
        app.kubernetes.io/component: webhook
      annotations:
        target.workload.openshift.io/management: '{"effect": "PreferredDuringScheduling"}'
    spec:
      serviceAccountName: nodeplugin-webhook
      priorityClassName: "system-cluster-critical"
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: nodeplugin
              app.kubernetes.io/instance: "nodeplugin"
              app.kubernetes.io/component: webhook
      containers:
        - name: webhook
          image: "localhost/nodeplugin:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - webhook
            - --address=:8443
            - --log-format=text
            - --tls-cert=/etc/nodeplugin/tls/tls.crt
            - --tls-key=/etc/nodeplugin/tls/tls.key
            - "--allow-tuning="
            - "--allow-governors="
            - --resource=openshift.io/shared-cpus
            - --resource=workload.openshift.io/enable-shared-cpus
          ports:
            - name: https
              containerPort: 8443
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 1
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 3
            timeoutSeconds: 3
          lifecycle:
            # Go on answering until the Service has dropped this pod.
            preStop:
              sleep: {seconds: 3}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - name: tls
              mountPath: /etc/nodeplugin/tls
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: "nodeplugin-webhook-tls"
---
# Source: nodeplugin/templates/webhook/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodeplugin-webhook
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeplugin
      app.kubernetes.io/instance: "nodeplugin"
      app.kubernetes.io/component: webhook
---
# Source: nodeplugin/templates/webhook/deployment.yaml
apiVersion: v1
kind: Service
metadata:
  name: nodeplugin-webhook
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/version: "0.2.0"
  annotations:
    service.beta.openshift.io/serving-cert-secret-name: nodeplugin-webhook-tls
spec:
  selector:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: webhook
  ports:
    - {name: https, port: 443, targetPort: https}
