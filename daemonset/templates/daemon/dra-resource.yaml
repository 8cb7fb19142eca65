{{- $resource := include "nodeplugin.draResource" . }}
{{- if and (include "nodeplugin.hasDaemons" .) $resource (dig "dra" "deviceClass" true .Values.AsMap) }}
{{- $labels := include "nodeplugin.labels" (list . "daemon") }}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: shared-cpus-by-resource
  labels:
    {{- $labels | nindent 4 }}
spec:
  extendedResourceName: {{ $resource }}
  selectors:
    # A node that offers the name as tickets leaves this attribute out.
    - cel:
        expression: >-
          device.driver == "shared-cpus.nodeplugin.io" &&
          !has(device.attributes["shared-cpus.nodeplugin.io"].kept) &&
          device.attributes["shared-cpus.nodeplugin.io"].?resource.orValue("") == "{{ $resource }}"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: shared-cpus-by-resource
  labels:
    {{- $labels | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: skips-the-scheduler
      expression: object.spec.?nodeName.orValue("") != ""
    # A static pod runs all the same, and would only be hidden.
    - name: is-no-mirror
      expression: '!request.userInfo.username.startsWith("system:node:")'
  validations:
    - message: >-
        nodeplugin serves {{ $resource }} through the scheduler, so a pod with spec.nodeName
        would start without its pool; use a nodeSelector
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([]))
        .all(c, string(c.?resources.?limits[?"{{ $resource }}"].orValue("0")) == "0")
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: shared-cpus-by-resource
  labels:
    {{- $labels | nindent 4 }}
spec:
  policyName: shared-cpus-by-resource
  validationActions: [Deny]
{{- end }}
