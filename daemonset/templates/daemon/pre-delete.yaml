{{- /* Only a real cluster lists kinds, so `helm template | kubectl apply` does not run this Job. */}}
{{- if and .Values.daemon.enabled (.Capabilities.APIVersions.Has "batch/v1/Job") }}
{{- $name := print (include "nodeplugin.name" .) "-pre-delete" }}
{{- $clusterName := print $name "." .Release.Namespace }}
{{- $labels := include "nodeplugin.labels" (list . "pre-delete") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nodeplugin.preDelete" (list . 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  {{- include "nodeplugin.preDelete" (list . 0) | nindent 2 }}
rules:
  # The nodes of this release's daemons, and the pods there that ask for a pool.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  # The resource names that policies add.
  - {apiGroups: [nodeplugin.io], resources: [sharedcpupolicies], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  {{- include "nodeplugin.preDelete" (list . 0) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nodeplugin.preDelete" (list . 1) | nindent 2 }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  template:
    metadata:
      labels:
        {{- $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      enableServiceLinks: false
      # It runs where the daemons do, as those nodes have the image, and even if they are drained.
      nodeSelector:
        {{- merge (dict) (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- range $key := list "affinity" "tolerations" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: check
          {{- include "nodeplugin.image" . | nindent 10 }}
          args:
            - pre-delete
            - --namespace={{ .Release.Namespace }}
            - --release={{ .Release.Name }}
            {{- range include "nodeplugin.servedNames" . | fromJsonArray }}
            - {{ print "--resource=" . | quote }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            # It asks for no CPU, so that it fits on a node whose CPUs are all given out.
            requests: {cpu: 0, memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* It takes (list $ WEIGHT). A Job that has refused stays, so that its log can be read. */}}
{{- define "nodeplugin.preDelete" -}}
labels:
  {{- include "nodeplugin.labels" (list (first .) "pre-delete") | nindent 2 }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded{{ if not (last .) }},hook-failed{{ end }}
  helm.sh/hook-output-log-policy: hook-failed
{{- end }}
