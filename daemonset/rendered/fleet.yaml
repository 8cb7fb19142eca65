# Written by hack/render, with --set=fleet.enabled=true,fleet.policy=true,fleet.crds=false
---
# Source: nodeplugin/templates/daemon/account.yaml
# With dra.enabled and fleet.enabled both false, it has no role and its token is not mounted.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeplugin
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
automountServiceAccountToken: false
---
# Source: nodeplugin/templates/daemon/classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: shared-cpus
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
  annotations:
    helm.sh/resource-policy: keep
spec:
  selectors:
    # A pool that is kept for some namespaces takes a class of its own.
    - cel:
        expression: >-
          device.driver == "shared-cpus.nodeplugin.io" &&
          !has(device.attributes["shared-cpus.nodeplugin.io"].kept)
---
# Source: nodeplugin/templates/daemon/classes.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: shared-cpus-by-resource
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
  annotations:
    helm.sh/resource-policy: keep
spec:
  extendedResourceName: openshift.io/shared-cpus
  selectors:
    # A node that offers the name as tickets leaves this attribute out.
    - cel:
        expression: >-
          device.driver == "shared-cpus.nodeplugin.io" &&
          !has(device.attributes["shared-cpus.nodeplugin.io"].kept) &&
          device.attributes["shared-cpus.nodeplugin.io"].?resource.orValue("") == "openshift.io/shared-cpus"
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
    app.kubernetes.io/version: "0.3.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeplugin
      app.kubernetes.io/instance: "nodeplugin"
      app.kubernetes.io/component: daemon
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # The new pod is up before the old one leaves.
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
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      terminationGracePeriodSeconds: 10
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      automountServiceAccountToken: true
      # To see workloads' threads under the ids that cgroup files use.
      hostPID: true
      containers:
        - name: daemon
          image: "localhost/nodeplugin:0.3.0"
          imagePullPolicy: IfNotPresent
          # Under cgroup v2, a process cannot move threads that lie outside its cgroup namespace.
          command: [nsenter, --cgroup=/proc/1/ns/cgroup, nodeplugin]
          args:
            - run
            - --log-format=text
            - --metrics-address=:9464
            - "--kubelet-dir=/var/lib/kubelet"
            - "--device-plugin-dir=/var/lib/kubelet/device-plugins"
            - "--nri-socket=/var/run/nri/nri.sock"
            - "--cdi-dir=/var/run/cdi"
            - --dra-if-possible
            - --policy
            - --namespace=nodeplugin
            - --node-name=$(NODE_NAME)
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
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
                # Also to hear of forks on a poller's CPU.
                - SYS_ADMIN
                # To open those namespaces, and the kubelet's config, under /proc/PID.
                - SYS_PTRACE
            seccompProfile: {type: RuntimeDefault}
            # The default profile and label deny the host's sockets and other processes' /proc.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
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
            # Our DRA driver's socket, which the kubelet finds there.
            - name: plugins-registry
              mountPath: "/var/lib/kubelet/plugins_registry"
              readOnly: false
            # The CDI specs that keep a container from starting without its pool.
            - name: cdi
              mountPath: "/var/run/cdi"
              readOnly: false
      volumes:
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
        - name: plugins-registry
          hostPath: {path: "/var/lib/kubelet/plugins_registry", type: DirectoryOrCreate}
        - name: cdi
          hostPath: {path: "/var/run/cdi", type: DirectoryOrCreate}
---
# Source: nodeplugin/templates/daemon/dra.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeplugin.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceslices], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: is-the-daemon
      expression: >-
        request.userInfo.username == "system:serviceaccount:nodeplugin:nodeplugin" ||
        "nodeplugin:nodes" in request.userInfo.?groups.orValue([])
  variables:
    - name: node
      expression: >-
        request.userInfo.username.startsWith("nodeplugin:node:") ? request.userInfo.username.substring(16) :
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][0].orValue("")
  validations:
    - message: a nodeplugin daemon may write only its own driver's slices of its own node
      expression: >-
        variables.node != "" && [object, oldObject].all(slice, slice == null ||
        slice.spec.driver == "shared-cpus.nodeplugin.io" &&
        slice.spec.?nodeName.orValue("") == variables.node &&
        slice.spec.pool.name.startsWith(variables.node + "/"))
---
# Source: nodeplugin/templates/daemon/dra.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeplugin.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
spec:
  policyName: nodeplugin.nodeplugin
  validationActions: [Deny]
---
# Source: nodeplugin/templates/daemon/dra.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeplugin.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
rules:
  # Its node's seats. The policy below keeps it from any other's.
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, update, delete]}
  # The seat of a claim that the kubelet has it prepare.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  # Its node's UID, so that the slices go when the node does, and its kubelet's version.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # Whether the cluster has kept the class's resource name.
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], resourceNames: [shared-cpus-by-resource], verbs: [get]}
---
# Source: nodeplugin/templates/daemon/dra.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeplugin.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeplugin.nodeplugin}
subjects:
  - kind: ServiceAccount
    name: nodeplugin
    namespace: "nodeplugin"
---
# Source: nodeplugin/templates/daemon/keeper.yaml
# The keeper has a pod of its own, so that it outlasts the daemon's.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodeplugin-keeper
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: keeper
    app.kubernetes.io/version: "0.3.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeplugin
      app.kubernetes.io/instance: "nodeplugin"
      app.kubernetes.io/component: keeper
  # It has no probe, so this gives a new keeper the time to connect before the old one leaves.
  minReadySeconds: 5
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # The new pod is up before the old one leaves.
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodeplugin
        app.kubernetes.io/instance: "nodeplugin"
        app.kubernetes.io/component: keeper
    spec:
      serviceAccountName: nodeplugin
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      terminationGracePeriodSeconds: 10
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      automountServiceAccountToken: false
      containers:
        - name: keeper
          image: "localhost/nodeplugin:0.3.0"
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
        - name: run
          hostPath: {path: /run/nodeplugin, type: DirectoryOrCreate}
        - name: nri
          hostPath: {path: "/var/run/nri", type: DirectoryOrCreate}
---
# Source: nodeplugin/templates/daemon/node-name-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: shared-cpus-by-resource
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: resource.k8s.io/v1, kind: DeviceClass}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: skips-the-scheduler
      expression: object.spec.?nodeName.orValue("") != ""
    # A static pod runs all the same, and would only be hidden.
    - name: is-no-mirror
      expression: '!request.userInfo.username.startsWith("system:node:")'
    - name: the-cluster-has-the-gate
      expression: has(params.spec.extendedResourceName)
  validations:
    - message: >-
        where nodeplugin serves openshift.io/shared-cpus through the scheduler, a pod with spec.nodeName
        would start without its pool; use a nodeSelector
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([]))
        .all(c, string(c.?resources.?limits[?"openshift.io/shared-cpus"].orValue("0")) == "0")
---
# Source: nodeplugin/templates/daemon/node-name-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: shared-cpus-by-resource
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
spec:
  policyName: shared-cpus-by-resource
  # The pod's node may serve tickets, with which it works, and a policy cannot look that node up.
  validationActions: [Warn, Audit]
  paramRef: {name: shared-cpus-by-resource, parameterNotFoundAction: Allow}
---
# Source: nodeplugin/templates/fleet/daemon-rights.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeplugin-fleet.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [nodeplugin.io], apiVersions: ["*"], resources: [sharedcpunodes, sharedcpunodes/status], operations: [CREATE, UPDATE]}
      - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], resources: [leases], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [""], apiVersions: ["*"], resources: [events], operations: [CREATE]}
  matchConditions:
    - name: is-the-daemon
      expression: >-
        request.userInfo.username == "system:serviceaccount:nodeplugin:nodeplugin" ||
        "nodeplugin:nodes" in request.userInfo.?groups.orValue([])
  variables:
    - name: node
      expression: >-
        request.userInfo.username.startsWith("nodeplugin:node:") ? request.userInfo.username.substring(16) :
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][0].orValue("")
    - name: versions
      expression: "[dyn(object), dyn(oldObject)].filter(each, each != null)"
  validations:
    - message: a nodeplugin daemon may write only its own node's SharedCpuNode
      expression: >-
        request.resource.resource != "sharedcpunodes" ||
        variables.node != "" && variables.versions.all(each, each.metadata.name == variables.node)
    - message: a nodeplugin daemon may write only its own node's heartbeat and turn
      expression: >-
        request.resource.resource != "leases" ||
        variables.node != "" && variables.versions.all(lease,
        lease.spec.?holderIdentity.orValue("") == variables.node &&
        (lease.metadata.name == "nodeplugin-heartbeat." + variables.node || lease.metadata.name.startsWith("nodeplugin-turn-")))
    - message: a nodeplugin daemon may write only its own Events on pods
      expression: >-
        request.resource.resource != "events" ||
        variables.node != "" && variables.versions.all(event,
        event.involvedObject.?kind.orValue("") == "Pod" && event.?reason.orValue("").startsWith("SharedCpus") &&
        event.?source.?host.orValue("") == variables.node)
---
# Source: nodeplugin/templates/fleet/daemon-rights.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeplugin-fleet.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
spec:
  policyName: nodeplugin-fleet.nodeplugin
  validationActions: [Deny]
---
# Source: nodeplugin/templates/fleet/daemon-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeplugin-fleet.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
rules:
  # The policy below holds each of the writes to its own node.
  - {apiGroups: [nodeplugin.io], resources: [sharedcpunodes], verbs: [list, watch, create]}
  - {apiGroups: [nodeplugin.io], resources: [sharedcpunodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Its node's UID, so that its objects go when the node does.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  # Which policy selects its node.
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [nodeplugin.io], resources: [sharedcpupolicies], verbs: [list, watch]}
---
# Source: nodeplugin/templates/fleet/daemon-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeplugin-fleet.nodeplugin
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeplugin-fleet.nodeplugin}
subjects:
  - kind: ServiceAccount
    name: nodeplugin
    namespace: "nodeplugin"
---
# Source: nodeplugin/templates/fleet/daemon-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodeplugin-fleet.nodeplugin
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
rules:
  # Its heartbeat, and its turn to move.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch, list, watch, delete]}
---
# Source: nodeplugin/templates/fleet/daemon-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodeplugin-fleet.nodeplugin
  namespace: "nodeplugin"
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeplugin-fleet.nodeplugin}
subjects:
  - kind: ServiceAccount
    name: nodeplugin
    namespace: "nodeplugin"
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
    app.kubernetes.io/version: "0.3.0"
spec:
  # It is there to exist, and limits nothing.
  hard: {pods: "1M"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-node-critical"]}
