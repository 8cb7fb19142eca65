{{- if include "nodeplugin.classes" . }}
{{- /* An uninstall keeps the classes, as a release beside this one may rely on them. */}}
{{- $labels := include "nodeplugin.labels" (list . "daemon") }}
{{- $resource := include "nodeplugin.draResource" . }}
{{- if include "nodeplugin.isOurs" (list . "resource.k8s.io/v1" "DeviceClass" "shared-cpus") }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: shared-cpus
  labels:
    {{- $labels | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  selectors:
    # A pool that is kept for some namespaces takes a class of its own.
    - cel:
        expression: >-
          device.driver == "shared-cpus.nodeplugin.io" &&
          !has(device.attributes["shared-cpus.nodeplugin.io"].kept)
{{- end }}
{{- if and $resource (include "nodeplugin.isOurs" (list . "resource.k8s.io/v1" "DeviceClass" "shared-cpus-by-resource")) }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: shared-cpus-by-resource
  labels:
    {{- $labels | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  extendedResourceName: {{ $resource }}
  selectors:
    # A node that offers the name as tickets leaves this attribute out.
    - cel:
        expression: >-
          device.driver == "shared-cpus.nodeplugin.io" &&
          !has(device.attributes["shared-cpus.nodeplugin.io"].kept) &&
          device.attributes["shared-cpus.nodeplugin.io"].?resource.orValue("") == "{{ $resource }}"
{{- end }}
{{- if and $resource (dig "dra" "systemd" false .Values.AsMap) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeplugin-class-reader
  labels:
    {{- $labels | nindent 4 }}
rules:
  # A daemon with its kubelet's credentials leaves tickets only once it has seen this class.
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], resourceNames: [shared-cpus-by-resource], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeplugin-class-reader
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeplugin-class-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
{{- end }}
{{- end }}
