{{/* Short enough that every suffix fits in 63 characters; a hash keeps long names apart. */}}
{{- define "nodeplugin.name" -}}
{{- $name := .Release.Name | replace "." "-" }}
{{- if not (hasPrefix "nodeplugin" $name) }}{{ $name = print "nodeplugin-" $name }}{{ end }}
{{- if gt (len $name) 50 }}{{ $name = print (trunc 44 $name) (sha256sum $name | trunc 6) }}{{ end }}
{{- $name }}
{{- end }}

{{- define "nodeplugin.webhookName" -}}
{{ include "nodeplugin.name" . | trimSuffix "-webhook" }}-webhook
{{- end }}

{{/* These take (list $ COMPONENT). */}}
{{- define "nodeplugin.selector" -}}
app.kubernetes.io/name: nodeplugin
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "nodeplugin.labels" -}}
{{ include "nodeplugin.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- with (first .).Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "nodeplugin.daemonMetadata" -}}
name: {{ include "nodeplugin.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "nodeplugin.labels" (list . "daemon") | nindent 2 }}
{{- end }}

{{- define "nodeplugin.webhookMetadata" -}}
name: {{ include "nodeplugin.webhookName" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "nodeplugin.labels" (list . "webhook") | nindent 2 }}
{{- end }}

{{/* Objects outside any namespace carry its name, so that releases cannot collide. */}}
{{- define "nodeplugin.webhookClusterName" -}}
{{ include "nodeplugin.webhookName" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "nodeplugin.image" -}}
image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Under workload partitioning, this keeps a pod on OpenShift's own CPUs. */}}
{{- define "nodeplugin.managementWorkload" -}}
target.workload.openshift.io/management: '{"effect": "PreferredDuringScheduling"}'
{{- end }}

{{/* A JSON list. */}}
{{- define "nodeplugin.tickets" -}}
{{- $config := .Values.config | default dict }}
{{- if kindIs "string" $config }}{{ $config = fromYaml $config }}{{ end }}
{{- $served := $config.resources | default (list "openshift.io/shared-cpus" "workload.openshift.io/enable-shared-cpus") }}
{{- if kindIs "string" $served }}{{ $served = nospace $served | splitList "," | compact }}{{ end }}
{{- $served = append $served (include "nodeplugin.draResource" .) | compact | uniq }}
{{- .Values.webhook.tickets | default $served | toJson }}
{{- end }}

{{/* "true" or nothing. After --reuse-values, keys that an older chart lacked are missing. */}}
{{- define "nodeplugin.dra" -}}
{{ if dig "dra" "enabled" false .Values.AsMap }}true{{ end }}
{{- end }}

{{- define "nodeplugin.draResource" -}}
{{ dig "dra" "resource" "" .Values.AsMap }}
{{- end }}

{{- define "nodeplugin.cdiDir" -}}
{{ if or (include "nodeplugin.dra" .) .Values.failClosed }}{{ .Values.cdiDir | default "/var/run/cdi" | clean }}{{ end }}
{{- end }}

{{/* The config's allowTuning or allowGovernors, with commas. It takes (list $ KEY). */}}
{{- define "nodeplugin.allowed" -}}
{{- $config := (first .).Values.config | default dict }}
{{- if kindIs "string" $config }}{{ $config = fromYaml $config }}{{ end }}
{{- get $config (last .) | default list | join "," }}
{{- end }}

{{- define "nodeplugin.tuning" -}}
{{- $allowed := print (include "nodeplugin.allowed" (list . "allowTuning")) (include "nodeplugin.allowed" (list . "allowGovernors")) }}
{{- if or $allowed (dig "tuning" "enabled" false .Values.AsMap) }}true{{ end }}
{{- end }}
