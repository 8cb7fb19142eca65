{{/* These give "true" or nothing. After --reuse-values, keys that an older chart lacked are missing. */}}
{{- define "nodeplugin.reports" -}}
{{ if or (include "nodeplugin.fleet" .) (and (include "nodeplugin.switch" (list . "fleet")) .Values.daemon.enabled) }}true{{ end }}
{{- end }}

{{/* A fleet was asked for, so the webhook may rely on every node's report. */}}
{{- define "nodeplugin.fleet" -}}
{{- $switch := include "nodeplugin.switch" (list . "fleet") }}
{{- if or (eq $switch "on") (and $switch (or (include "nodeplugin.policy" .) (include "nodeplugin.systemd" .))) }}true{{ end }}
{{- end }}

{{- define "nodeplugin.policy" -}}
{{ if dig "fleet" "policy" false .Values.AsMap }}true{{ end }}
{{- end }}

{{- define "nodeplugin.systemd" -}}
{{ if dig "fleet" "systemd" false .Values.AsMap }}true{{ end }}
{{- end }}

{{- define "nodeplugin.hasDaemons" -}}
{{ if or .Values.daemon.enabled (include "nodeplugin.systemd" .) }}true{{ end }}
{{- end }}

{{- define "nodeplugin.crds" -}}
{{ if and (include "nodeplugin.reports" .) (include "nodeplugin.hasDaemons" .) (dig "fleet" "crds" true .Values.AsMap) }}true{{ end }}
{{- end }}

{{- define "nodeplugin.cpuList" -}}
[0-9]{1,4}( *- *[0-9]{1,4})?( *, *[0-9]{1,4}( *- *[0-9]{1,4})?)*,?
{{- end }}

{{- define "nodeplugin.poolName" -}}
^[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?$
{{- end }}

{{- define "nodeplugin.daemonSubjects" -}}
subjects:
  {{- if .Values.daemon.enabled }}
  - kind: ServiceAccount
    name: {{ include "nodeplugin.name" . }}
    namespace: {{ .Release.Namespace | quote }}
  {{- end }}
  {{- if include "nodeplugin.systemd" . }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodeplugin:nodes"}
  {{- end }}
{{- end }}

{{/* For an admission policy: it applies to daemons alone, and `node` is the caller's or empty. */}}
{{- define "nodeplugin.daemonIdentity" -}}
matchConditions:
  - name: is-the-daemon
    expression: >-
      request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "nodeplugin.name" . }}" ||
      "nodeplugin:nodes" in request.userInfo.?groups.orValue([])
variables:
  - name: node
    expression: >-
      request.userInfo.username.startsWith("nodeplugin:node:") ? request.userInfo.username.substring(16) :
      request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][0].orValue("")
{{- end }}
