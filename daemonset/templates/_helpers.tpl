{{/* Short enough that every suffix fits in 63 characters; a hash keeps long names apart. */}}
{{- define "nodeplugin.name" -}}
{{- $name := .Release.Name | replace "." "-" }}
{{- if not (hasPrefix "nodeplugin" $name) }}{{ $name = print "nodeplugin-" $name }}{{ end }}
{{- if gt (len $name) 50 }}{{ $name = print (trunc 44 $name) (sha256sum $name | trunc 6) }}{{ end }}
{{- $name }}
{{- end }}

{{/* The suffix is doubled only where the daemon's objects have that name already. */}}
{{- define "nodeplugin.webhookName" -}}
{{- $name := include "nodeplugin.name" . }}
{{- if include "nodeplugin.hasDaemons" . }}{{ $name }}{{ else }}{{ trimSuffix "-webhook" $name }}{{ end }}-webhook
{{- end }}

{{/* These take (list $ COMPONENT). */}}
{{- define "nodeplugin.selector" -}}
app.kubernetes.io/name: nodeplugin
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "nodeplugin.labels" -}}
{{ include "nodeplugin.labelsWith" (append . dict) }}
{{- end }}

{{/* It takes (list $ COMPONENT OWN_LABELS). */}}
{{- define "nodeplugin.labelsWith" -}}
{{ include "nodeplugin.selector" (initial .) }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | replace "+" "_" | quote }}
{{- with include "nodeplugin.merged" (list (first .).Values.commonLabels (last .)) }}
{{ . }}
{{- end }}
{{- end }}

{{/* A list of maps as one, in YAML. A later value wins, even an empty one, unlike with `merge`. */}}
{{- define "nodeplugin.merged" -}}
{{- $all := dict }}
{{- range . }}{{ range $key, $value := . }}{{ $_ := set $all $key $value }}{{ end }}{{ end }}
{{- with $all }}{{ toYaml . }}{{ end }}
{{- end }}

{{- define "nodeplugin.daemonMetadata" -}}
name: {{ include "nodeplugin.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "nodeplugin.labels" (list . "daemon") | nindent 2 }}
{{- end }}

{{- define "nodeplugin.keeperMetadata" -}}
name: {{ include "nodeplugin.name" . }}-keeper
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "nodeplugin.labels" (list . "keeper") | nindent 2 }}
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

{{/* These two give a JSON list. */}}
{{- define "nodeplugin.tickets" -}}
{{ .Values.webhook.tickets | default (include "nodeplugin.servedNames" . | fromJsonArray) | toJson }}
{{- end }}

{{- define "nodeplugin.servedNames" -}}
{{- $config := .Values.config | default dict }}
{{- if kindIs "string" $config }}{{ $config = fromYaml $config }}{{ end }}
{{- $served := $config.resources | default (list "openshift.io/shared-cpus" "workload.openshift.io/enable-shared-cpus") }}
{{- if kindIs "string" $served }}{{ $served = nospace $served | splitList "," | compact }}{{ end }}
{{- append $served (include "nodeplugin.namedResource" .) | compact | uniq | toJson }}
{{- end }}

{{/*
"on", "auto" or nothing, for the value KEY.enabled. It takes (list $ KEY). After --reuse-values,
keys that an older chart lacked are missing.
*/}}
{{- define "nodeplugin.switch" -}}
{{- $value := dig (last .) "enabled" "auto" (first .).Values.AsMap | toString }}
{{- get (dict "true" "on" "auto" "auto") $value }}
{{- end }}

{{/* It never depends on the cluster, so that an old API server cannot take claims from a node. */}}
{{- define "nodeplugin.dra" -}}
{{ include "nodeplugin.switch" (list . "dra") }}
{{- end }}

{{- define "nodeplugin.namedResource" -}}
{{ $name := dig "dra" "resource" "auto" .Values.AsMap }}{{ if ne $name "auto" }}{{ $name }}{{ end }}
{{- end }}

{{/* The name that DRA serves, or that it serves on the nodes that can. */}}
{{- define "nodeplugin.draResource" -}}
{{- if eq (dig "dra" "resource" "auto" .Values.AsMap) "auto" }}
{{- if include "nodeplugin.dra" . }}openshift.io/shared-cpus{{ end }}
{{- else }}{{ include "nodeplugin.namedResource" . }}{{ end }}
{{- end }}

{{- define "nodeplugin.keeper" -}}
{{ if and .Values.daemon.enabled (dig "keeper" "enabled" true .Values.AsMap) }}true{{ end }}
{{- end }}

{{- define "nodeplugin.failClosed" -}}
{{ if dig "failClosed" true .Values.AsMap }}true{{ end }}
{{- end }}

{{/* Tickets need it only for the pods that release 0.2.0 admitted with failClosed. */}}
{{- define "nodeplugin.cdiDir" -}}
{{ if or (include "nodeplugin.dra" .) (include "nodeplugin.failClosed" .) }}{{ .Values.cdiDir | default "/var/run/cdi" | clean }}{{ end }}
{{- end }}

{{/*
"true" unless the cluster has this object from elsewhere, such as a release beside this one. It
takes (list $ API_VERSION KIND NAME). With no cluster to ask, as in `helm template`, it is "true".
*/}}
{{- define "nodeplugin.isOurs" -}}
{{- $root := first . }}
{{- $found := dict }}
{{- if $root.Capabilities.APIVersions.Has (index . 1) }}{{ $found = lookup (index . 1) (index . 2) "" (index . 3) }}{{ end }}
{{- $owner := dig "metadata" "annotations" dict $found }}
{{- $isNamed := eq (get $owner "meta.helm.sh/release-name") $root.Release.Name }}
{{- if or (not $found) (and $isNamed (eq (get $owner "meta.helm.sh/release-namespace") $root.Release.Namespace)) }}true{{ end }}
{{- end }}

{{/* Whether this release makes the DeviceClasses. */}}
{{- define "nodeplugin.classes" -}}
{{- $dra := include "nodeplugin.dra" . }}
{{- $serves := or (include "nodeplugin.hasDaemons" .) (dig "dra" "systemd" false .Values.AsMap) }}
{{- $clusterHasDra := or (eq $dra "on") (.Capabilities.APIVersions.Has "resource.k8s.io/v1") }}
{{- if and $dra $serves $clusterHasDra (dig "dra" "deviceClass" true .Values.AsMap) }}true{{ end }}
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
