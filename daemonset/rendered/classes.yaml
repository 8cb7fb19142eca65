# Written by hack/render, with --set=daemon.enabled=false,dra.systemd=true
---
# Source: nodeplugin/templates/daemon/classes.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeplugin-class-reader
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
rules:
  # A daemon with its kubelet's credentials leaves tickets only once it has seen this class.
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], resourceNames: [shared-cpus-by-resource], verbs: [get]}
---
# Source: nodeplugin/templates/daemon/classes.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeplugin-class-reader
  labels:
    app.kubernetes.io/name: nodeplugin
    app.kubernetes.io/instance: "nodeplugin"
    app.kubernetes.io/component: daemon
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeplugin-class-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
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
