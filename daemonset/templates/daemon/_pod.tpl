{{/* The DaemonSets of the daemon and of the keeper share these. This takes (list $ COMPONENT). */}}
{{- define "nodeplugin.podHead" -}}
{{- $component := last . }}
{{- with first . -}}
updateStrategy:
  {{- with .Values.updateStrategy }}
  {{- include "nodeplugin.updateStrategy" . | nindent 2 }}
  {{- else }}
  type: RollingUpdate
  rollingUpdate:
    # The new pod is up before the old one leaves.
    maxSurge: {{ .Values.maxUnavailable | default 1 | toYaml }}
    maxUnavailable: 0
  {{- end }}
template:
  metadata:
    labels:
      {{- include "nodeplugin.selector" (list . $component) | nindent 6 }}
      {{- with include "nodeplugin.merged" (list .Values.commonLabels .Values.podLabels) }}{{ nindent 6 . }}{{ end }}
    {{- if or .Values.podAnnotations .Values.openshift.enabled }}
    annotations:
      {{- $ours := ternary (include "nodeplugin.managementWorkload" . | fromYaml) dict (not (empty .Values.openshift.enabled)) }}
      {{- include "nodeplugin.merged" (list $ours .Values.podAnnotations) | nindent 6 }}
    {{- end }}
{{- end }}
{{- end }}

{{- define "nodeplugin.podPlacement" -}}
serviceAccountName: {{ include "nodeplugin.name" . }}
enableServiceLinks: false
priorityClassName: {{ .Values.priorityClassName | quote }}
terminationGracePeriodSeconds: 10
nodeSelector:
  {{- merge (dict) (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- range $key := list "affinity" "tolerations" "imagePullSecrets" }}
{{- with get $.Values $key }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* Kubernetes would fill in a maxUnavailable of 1, and then refuse it beside a surge. */}}
{{- define "nodeplugin.updateStrategy" -}}
{{- $strategy := deepCopy . }}
{{- if and $strategy.rollingUpdate (ne (toString $strategy.type) "OnDelete") }}
  {{- $update := $strategy.rollingUpdate }}
  {{- $surges := regexMatch "[1-9]" (get $update "maxSurge" | toString) }}
  {{- if and $surges (not (hasKey $update "maxUnavailable")) }}{{ $_ := set $update "maxUnavailable" 0 }}{{ end }}
  {{- if eq $surges (regexMatch "[1-9]" (dig "maxUnavailable" 1 $update | toString)) }}
    {{- fail "updateStrategy.rollingUpdate needs either maxSurge or maxUnavailable above 0; set one, and the other to 0" }}
  {{- end }}
{{- end }}
{{- toYaml $strategy }}
{{- end }}
