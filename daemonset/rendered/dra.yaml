# Written by hack/render, with --set=config.sharedCpus=2-3 --set=dra.enabled=true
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
    app.kubernetes.io/version: "0.3.0"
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
            - --config=/etc/nodeplugin/config.yaml
            - --log-format=text
            - --metrics-address=:9464
            - "--kubelet-dir=/var/lib/kubelet"
            - "--device-plugin-dir=/var/lib/kubelet/device-plugins"
            - "--nri-socket=/var/run/nri/nri.sock"
            - "--cdi-dir=/var/run/cdi"
            - --dra
            - --fleet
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
            # Our DRA driver's socket, which the kubelet finds there.
            - name: plugins-registry
              mountPath: "/var/lib/kubelet/plugins_registry"
              readOnly: false
            # The CDI specs that keep a container from starting without its pool.
            - name: cdi
              mountPath: "/var/run/cdi"
              readOnly: false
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
  # Its heartbeat.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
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
# Source: nodeplugin/templates/fleet/node-crd.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sharedcpunodes.nodeplugin.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: nodeplugin.io
  scope: Cluster
  names: {kind: SharedCpuNode, plural: sharedcpunodes, singular: sharedcpunode, categories: [nodeplugin]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Config, type: string, jsonPath: '.status.conditions[?(@.type=="ConfigApplied")].reason'}
        - {name: Healthy, type: string, jsonPath: '.status.conditions[?(@.type=="Healthy")].status'}
        - {name: Source, type: string, jsonPath: .status.config.name}
        - {name: Containers, type: integer, jsonPath: .status.containerCount}
        - {name: Version, type: string, jsonPath: .status.version}
        - {name: Hash, type: string, jsonPath: .status.config.hash, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: One node's shared CPU pools. Its daemon makes it, and it goes with the Node.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              description: Orders for the daemon.
              default: {}
              properties:
                cordon:
                  type: array
                  description: Pools that take no new containers.
                  default: []
                  maxItems: 1000
                  x-kubernetes-list-type: set
                  items: {type: string, pattern: '^[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$'}
                drain:
                  type: array
                  description: Pools that are cordoned, and whose containers move to others.
                  default: []
                  maxItems: 1000
                  x-kubernetes-list-type: set
                  items: {type: string, pattern: '^[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$'}
                rebalance:
                  type: object
                  description: Moves containers to a better pool that has room again, once for each id.
                  required: [id]
                  x-kubernetes-validations:
                    - rule: (self.pod == '') == (self.__namespace__ == '')
                      message: give namespace and pod together
                  properties:
                    id: {type: string, minLength: 1, maxLength: 64, description: Any text that differs from the last.}
                    namespace: {type: string, default: "", maxLength: 63, description: The pod's.}
                    pod: {type: string, default: "", maxLength: 253, description: Only this pod. Empty is all.}
                    dryRun: {type: boolean, description: Only says what would move.}
                measure:
                  type: object
                  description: Orders to measure, by their ids. kubectl nodeplugin top, threads and advise write and remove them.
                  maxProperties: 32
                  additionalProperties:
                    type: object
                    required: [command, seconds]
                    properties:
                      command: {type: string, maxLength: 32, description: "top, threads or advise."}
                      seconds: {type: number, minimum: 0, description: How long to watch for.}
                      daemon: {type: string, maxLength: 64, description: As in status.measuring. No other daemon carries it out.}
                      pod: {type: string, maxLength: 317, description: "NAMESPACE/POD, for threads."}
            status:
              type: object
              description: What the daemon last reported. Only its heartbeat Lease tells whether that is current, which kubectl nodeplugin status checks.
              properties:
                version: {type: string, description: The daemon's.}
                observedGeneration: {type: integer, description: That of the spec whose cordons are in force.}
                leaseNamespace: {type: string, description: Where its heartbeat and its turns are.}
                runtime: {type: string, description: containerd or cri-o.}
                cpuMultiple: {type: integer, description: "The kubelet admits only CPU requests that are a multiple of it, under full-pcpus-only."}
                conditions:
                  type: array
                  description: Ready, ConfigApplied and Healthy.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string, description: Which.}
                      status: {type: string, enum: ["True", "False", Unknown], description: Whether it holds.}
                      reason: {type: string, description: One of a few fixed words.}
                      message: {type: string, description: The details.}
                      lastTransitionTime: {type: string, format: date-time, description: When the status last changed.}
                config:
                  type: object
                  description: The config in force.
                  properties:
                    source: {type: string, description: "policy, file, flag or none."}
                    name: {type: string, description: "The policy's name, the file's path or the flag's value."}
                    generation: {type: integer, description: The policy's.}
                    hash: {type: string, description: Alike for configs that say the same.}
                    followsPolicies: {type: boolean, description: Whether the daemon runs with --policy.}
                    offered: {type: string, description: NAME/GENERATION of the last policy that it tried.}
                    offeredRevision: {type: string, description: That policy's UID and a checksum of its spec.}
                    allowExclusivePools: {type: boolean, description: As in the config.}
                knobs:
                  type: array
                  description: What the config lets a pod have tuned.
                  items:
                    type: object
                    properties:
                      name: {type: string, description: "interrupts, wake-latency or governor:NAME."}
                      missing: {type: string, description: Why the node cannot serve it; empty if it can.}
                pools:
                  type: array
                  description: The pools and their fill.
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string, description: Its name.}
                      cpus: {type: string, description: Its usable CPUs.}
                      containers: {type: integer, description: How many it has.}
                      maxContainers: {type: integer, description: How many it takes.}
                      budgetUsed: {type: integer, description: "The sum of their budgets, in percent of a CPU."}
                      budgetTotal: {type: integer, description: 100 for each CPU.}
                      cordonedBy: {type: array, items: {type: string}, description: "node for a command there, api for this object's spec."}
                      namespaces: {type: array, items: {type: string}, description: Those that it is kept for.}
                      borrowed: {type: string, description: "Where its borrowed CPUs are: home, short, far or reserved."}
                containerCount: {type: integer, description: How many containers have a pool.}
                containers:
                  type: array
                  description: The first 1,000 of them.
                  items:
                    type: object
                    properties:
                      namespace: {type: string, description: Its pod's namespace.}
                      pod: {type: string, description: Its pod.}
                      container: {type: string, description: Its name.}
                      reason: {type: string, description: Why.}
                      state: {type: string, description: "assumed until it starts, then bound or moving."}
                      pool: {type: string, description: Its pool.}
                      exclusive: {type: string, description: Its own CPUs.}
                      shared: {type: string, description: Its pool's CPUs.}
                      budget: {type: integer, description: In percent of a CPU. 0 is no cap.}
                waiting:
                  type: array
                  description: The first 100 containers that were refused, and that the kubelet will try again.
                  items:
                    type: object
                    properties:
                      namespace: {type: string, description: Its pod's namespace.}
                      pod: {type: string, description: Its pod.}
                      container: {type: string, description: Its name.}
                      reason: {type: string, description: Why.}
                      code: {type: string, description: One of a few fixed words.}
                problems:
                  type: array
                  description: The first 50 open problems, the node's own first.
                  items:
                    type: object
                    properties:
                      kind: {type: string, description: One of a few fixed words.}
                      message: {type: string, description: What is wrong.}
                findings:
                  type: array
                  description: The first 50 that doctor and verify last found, errors first.
                  items:
                    type: object
                    properties:
                      code: {type: string, description: The check's word for it.}
                      severity: {type: string, description: error or warning.}
                      message: {type: string, description: What is wrong.}
                      fix: {type: string, description: What to do.}
                      since: {type: string, format: date-time, description: "When it was first found, by the node's clock."}
                measuring:
                  type: object
                  description: What has come of spec.measure.
                  properties:
                    daemon: {type: string, description: Differs at each start of the daemon.}
                    answers:
                      type: array
                      description: One for each order to this daemon. It goes when its order does.
                      items:
                        type: object
                        properties:
                          id: {type: string, description: That of its order.}
                          state: {type: string, description: "running, done, failed, or after five minutes expired."}
                          report: {type: string, description: "The command's JSON, of up to 256 KiB."}
                          error: {type: string, description: Why it failed.}
                          cut:
                            type: array
                            description: What was left out of the report, so that it fits.
                            items:
                              type: object
                              properties:
                                list: {type: string, description: The key of the lists that were cut.}
                                entries: {type: integer, description: How many they lack.}
                unlisted:
                  type: object
                  description: How many entries were cut from each list.
                  properties:
                    pools: {type: integer, description: Cut from pools.}
                    knobs: {type: integer, description: Cut from knobs.}
                    waiting: {type: integer, description: Cut from waiting.}
                    problems: {type: integer, description: Cut from problems.}
                    findings: {type: integer, description: Cut from findings.}
                rebalance:
                  type: object
                  description: The outcome of the last one, with up to 250 containers.
                  properties:
                    id: {type: string, description: That of its order.}
                    error: {type: string, description: Why it was not tried.}
                    unlisted: {type: integer, description: How many more containers it was about.}
                    moved:
                      type: array
                      description: Those that moved or would.
                      items:
                        type: object
                        properties:
                          namespace: {type: string, description: Its pod's namespace.}
                          pod: {type: string, description: Its pod.}
                          container: {type: string, description: Its name.}
                          reason: {type: string, description: Why.}
                          fromPool: {type: string, description: Where it was.}
                          toPool: {type: string, description: Where it went.}
                    stuck:
                      type: array
                      description: Those that could not.
                      items:
                        type: object
                        properties:
                          namespace: {type: string, description: Its pod's namespace.}
                          pod: {type: string, description: Its pod.}
                          container: {type: string, description: Its name.}
                          reason: {type: string, description: Why.}
                          fromPool: {type: string, description: Where it was.}
                          toPool: {type: string, description: Where it went.}
---
# Source: nodeplugin/templates/fleet/policy-crd.yaml
# A schema's own rules may not take a list apart, as their cost could not be bounded beforehand.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sharedcpupolicies.nodeplugin.io
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [nodeplugin.io], apiVersions: ["*"], resources: [sharedcpupolicies], operations: [CREATE, UPDATE]}
  variables:
    - name: reversed
      expression: >-
        ([string(dyn(object).spec.config.?sharedCpus.orValue("")), string(dyn(object).spec.config.?reservedCpus.orValue(""))] +
        dyn(object).spec.config.?pools.orValue([]).map(pool, string(pool.cpus)))
        .join(",").replace(" ", "").findAll("[0-9]+-[0-9]+")
        .filter(range, int(range.split("-")[0]) > int(range.split("-")[1]))
  validations:
    - expression: size(variables.reversed) == 0
      messageExpression: '"bad CPU range " + variables.reversed[0] + "; use LOW-HIGH"'
---
# Source: nodeplugin/templates/fleet/policy-crd.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sharedcpupolicies.nodeplugin.io
spec:
  policyName: sharedcpupolicies.nodeplugin.io
  validationActions: [Deny]
---
# Source: nodeplugin/templates/fleet/policy-crd.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sharedcpupolicies.nodeplugin.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: nodeplugin.io
  scope: Cluster
  names: {kind: SharedCpuPolicy, plural: sharedcpupolicies, singular: sharedcpupolicy, categories: [nodeplugin]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Priority, type: integer, jsonPath: .spec.priority}
        - {name: Shared CPUs, type: string, jsonPath: .spec.config.sharedCpus}
        - {name: On change, type: string, jsonPath: .spec.config.onChange}
        - {name: Max unavailable, type: integer, jsonPath: .spec.maxUnavailable}
        - {name: Generation, type: integer, jsonPath: .metadata.generation}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: The shared CPU pools of the nodes that it selects.
          required: [spec]
          x-kubernetes-validations:
            - rule: size(self.metadata.name) <= 63
              message: the name becomes a label's value, so keep it to 63 characters
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              description: Which nodes, with which config, and how fast.
              required: [config]
              properties:
                nodeSelector:
                  type: object
                  description: A label selector. Empty selects every node.
                  properties:
                    matchLabels:
                      type: object
                      description: Labels that a node must have.
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      description: Conditions that a node's labels must all meet.
                      maxItems: 64
                      items:
                        type: object
                        required: [key, operator]
                        x-kubernetes-validations:
                          - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            message: In and NotIn need values, and Exists and DoesNotExist take none
                        properties:
                          key: {type: string, minLength: 1, description: The label.}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist], description: How it is compared.}
                          values: {type: array, items: {type: string}, description: For In and NotIn.}
                priority:
                  type: integer
                  format: int32
                  default: 0
                  description: Of the policies that select a node, the highest wins. In a tie, none does.
                maxUnavailable:
                  type: integer
                  minimum: 1
                  maximum: 10000
                  default: 1
                  description: How many nodes move their containers at a time, under onChange move.
                config:
                  type: object
                  description: The keys of the daemon's config file.
                  x-kubernetes-validations:
                    - rule: has(self.sharedCpus) != has(self.pools)
                      message: give either sharedCpus or pools
                    - rule: "!has(self.pools) || !has(self.splitBy) || self.splitBy == 'none'"
                      message: splitBy goes with sharedCpus, and not with pools
                    - rule: "!has(self.systemCores) || has(self.sharedCpus) && self.sharedCpus == 'auto' && !has(self.reservedCpus)"
                      message: systemCores goes with sharedCpus auto, in place of reservedCpus
                    - rule: "!has(self.coresPerPool) || has(self.sharedCpus) && self.sharedCpus == 'unallocated'"
                      message: coresPerPool goes with sharedCpus unallocated
                    - rule: "!has(self.allowExclusivePools) || !self.allowExclusivePools || !has(self.sharedCpus) || self.sharedCpus != 'unallocated'"
                      message: allowExclusivePools needs reserved pools
                    - rule: "!has(self.defaultBudget) || !has(self.maxBudget) || self.defaultBudget <= self.maxBudget"
                      message: defaultBudget is over maxBudget
                  properties:
                    sharedCpus:
                      x-kubernetes-int-or-string: true
                      pattern: ^(auto|unallocated|[0-9]{1,4}( *- *[0-9]{1,4})?( *, *[0-9]{1,4}( *- *[0-9]{1,4})?)*,?)$
                      minimum: 0
                      description: A CPU list such as 2-3,34-35, auto for the kubelet's reserved CPUs less the system's, or unallocated to borrow free cores.
                    coresPerPool: {type: integer, minimum: 1, maximum: 8192, description: How many cores each pool borrows.}
                    splitBy: {type: string, enum: [none, l3, numa, socket], description: Makes a pool of the shared CPUs in each.}
                    pools:
                      type: array
                      description: Named pools, in place of sharedCpus and splitBy.
                      minItems: 1
                      maxItems: 1000
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [name]
                      items:
                        type: object
                        required: [name, cpus]
                        properties:
                          name: {type: string, pattern: '^[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$', description: Its name.}
                          cpus:
                            x-kubernetes-int-or-string: true
                            pattern: ^[0-9]{1,4}( *- *[0-9]{1,4})?( *, *[0-9]{1,4}( *- *[0-9]{1,4})?)*,?$
                            minimum: 0
                            description: Its CPU list.
                          maxContainers: {type: integer, minimum: 1, maximum: 10000, description: How many containers it takes.}
                          namespaces:
                            type: array
                            description: Keeps it for these namespaces.
                            minItems: 1
                            items: {type: string, pattern: '^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$'}
                    reservedCpus:
                      x-kubernetes-int-or-string: true
                      pattern: ^([0-9]{1,4}( *- *[0-9]{1,4})?( *, *[0-9]{1,4}( *- *[0-9]{1,4})?)*,?)?$
                      minimum: 0
                      description: The system's own CPUs.
                    systemCores: {type: integer, minimum: 1, maximum: 8192, description: How many of the kubelet's reserved cores are the system's.}
                    resources:
                      type: array
                      description: The names under which a pod can ask.
                      minItems: 1
                      items: {type: string, pattern: '^[a-z0-9.-]+/[A-Za-z0-9_.-]+$'}
                    maxContainers: {type: integer, minimum: 1, maximum: 10000, description: How many containers a node takes.}
                    onChange: {type: string, enum: [keep, move], description: Whether running containers follow a change.}
                    threads: {type: string, enum: [auto, manual], description: Whether the daemon places the threads of a pod that does not say.}
                    fairness: {type: boolean, description: Whether a container that crowds its pool is held to its share.}
                    allowExclusivePools: {type: boolean, description: Lets a pod keep a pool to itself.}
                    allowTuning:
                      type: array
                      description: What a pod may have tuned for its exclusive CPUs.
                      items: {type: string, enum: [interrupts, wake-latency]}
                    allowGovernors:
                      type: array
                      description: The governors that a pod may name.
                      items: {type: string, pattern: '^[a-z][a-z0-9_-]{0,14}$'}
                    defaultBudget: {type: integer, minimum: 1, maximum: 819200, description: The percent of a CPU for a container that names none.}
                    maxBudget: {type: integer, minimum: 1, maximum: 819200, description: The largest budget that a container may name.}
---
# Source: nodeplugin/templates/fleet/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeplugin-operator
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: fleet
    app.kubernetes.io/version: "0.3.0"
rules:
  - {apiGroups: [nodeplugin.io], resources: [sharedcpunodes, sharedcpupolicies], verbs: [get, list, watch]}
  # Which nodes a selector means.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  # Whose daemon is alive, and whose turn it is.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [nodeplugin.io], resources: [sharedcpupolicies], verbs: [create, update, patch, delete]}
  - {apiGroups: [nodeplugin.io], resources: [sharedcpunodes], verbs: [update, patch]}
---
# Source: nodeplugin/templates/fleet/roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeplugin-viewer
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: fleet
    app.kubernetes.io/version: "0.3.0"
rules:
  - {apiGroups: [nodeplugin.io], resources: [sharedcpunodes, sharedcpupolicies], verbs: [get, list, watch]}
  # Which nodes a selector means.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  # Whose daemon is alive, and whose turn it is.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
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
