# Written by hack/render, with --set=fleet.enabled=true,fleet.policy=true,fleet.crds=false,fleet.systemd=true,daemon.enabled=false --set=dra.deviceClass=false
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
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodeplugin:nodes"}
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
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodeplugin:nodes"}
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
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodeplugin:nodes"}
