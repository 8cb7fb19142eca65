{{- $resource := include "nodeplugin.draResource" . }}
{{- $named := include "nodeplugin.namedResource" . }}
{{- if and (include "nodeplugin.classes" .) $resource (include "nodeplugin.isOurs" (list . "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" "shared-cpus-by-resource")) }}
{{- $labels := include "nodeplugin.labels" (list . "daemon") }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: shared-cpus-by-resource
  labels:
    {{- $labels | nindent 4 }}
spec:
  failurePolicy: {{ if $named }}Fail{{ else }}Ignore{{ end }}
  {{- if not $named }}
  paramKind: {apiVersion: resource.k8s.io/v1, kind: DeviceClass}
  {{- end }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: skips-the-scheduler
      expression: object.spec.?nodeName.orValue("") != ""
    # A static pod runs all the same, and would only be hidden.
    - name: is-no-mirror
      expression: '!request.userInfo.username.startsWith("system:node:")'
    {{- if not $named }}
    - name: the-cluster-has-the-gate
      expression: has(params.spec.extendedResourceName)
    {{- end }}
  validations:
    - message: >-
        {{ if $named }}nodeplugin serves{{ else }}where nodeplugin serves{{ end }} {{ $resource }} through the scheduler,{{ if $named }} so{{ end }} a pod with spec.nodeName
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
  {{- if $named }}
  validationActions: [Deny]
  {{- else }}
  # The pod's node may serve tickets, with which it works, and a policy cannot look that node up.
  validationActions: [Warn, Audit]
  paramRef: {name: shared-cpus-by-resource, parameterNotFoundAction: Allow}
  {{- end }}
{{- end }}
