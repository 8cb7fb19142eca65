{{- /* An uninstall takes the daemons' rights before it stops them, so this Job says that they have stopped. */}}
{{- /* Only a real cluster lists kinds, so `helm template | kubectl apply` does not run it. */}}
{{- if and .Values.daemon.enabled (include "nodeplugin.reports" .) (.Capabilities.APIVersions.Has "batch/v1/Job") }}
{{- $name := print (include "nodeplugin.name" .) "-stopped" }}
{{- $roleName := print $name "." .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nodeplugin.postDelete" (list . 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $roleName }}
  {{- include "nodeplugin.postDelete" (list . 0) | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [nodeplugin.io], resources: [sharedcpunodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $roleName }}
  {{- include "nodeplugin.postDelete" (list . 0) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $roleName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nodeplugin.postDelete" (list . 1) | nindent 2 }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 240
  template:
    metadata:
      labels:
        {{- include "nodeplugin.labels" (list . "post-delete") | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      enableServiceLinks: false
      # It runs where the daemons did, as those nodes have the image.
      nodeSelector:
        {{- merge (dict) (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- range $key := list "affinity" "tolerations" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: mark
          {{- include "nodeplugin.image" . | nindent 10 }}
          args: [post-delete, "--namespace={{ .Release.Namespace }}"]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 0, memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* It takes (list $ WEIGHT). */}}
{{- define "nodeplugin.postDelete" -}}
labels:
  {{- include "nodeplugin.labels" (list (first .) "post-delete") | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
  helm.sh/hook-output-log-policy: hook-failed
{{- end }}
