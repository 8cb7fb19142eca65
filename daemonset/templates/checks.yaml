{{- /* Faults that span several values, which the schema could only report obscurely. */}}
{{- $config := .Values.config | default dict }}
{{- $certificate := .Values.webhook.certificate }}
{{- if not (or (include "nodeplugin.hasDaemons" .) .Values.webhook.enabled (dig "dra" "systemd" false .Values.AsMap)) }}
  {{- fail "daemon.enabled and webhook.enabled are both false; turn one on" }}
{{- end }}
{{- if and .Values.daemon.enabled (kindIs "map" $config) }}
  {{- if not (or (hasKey $config "sharedCpus") (hasKey $config "pools") (and (include "nodeplugin.policy" .) (not $config))) }}
    {{- fail "config names no pool; set config.sharedCpus, such as --set config.sharedCpus=2-3 or config.sharedCpus=unallocated" }}
  {{- end }}
  {{- if and (hasKey $config "sharedCpus") (hasKey $config "pools") }}
    {{- fail "config.pools takes the place of config.sharedCpus; keep one" }}
  {{- end }}
  {{- $borrows := eq (toString $config.sharedCpus) "unallocated" }}
  {{- if and (hasKey $config "coresPerPool") (not $borrows) }}
    {{- fail "config.coresPerPool goes with config.sharedCpus=unallocated; remove it" }}
  {{- end }}
  {{- if and $borrows $config.allowExclusivePools }}
    {{- fail "config.allowExclusivePools needs reserved pools, as ordinary pods run on unallocated CPUs too; remove it" }}
  {{- end }}
  {{- if has (toString $config.reservedCpus) (list "auto" "unallocated") }}
    {{- fail (printf "config.reservedCpus is %s; give a list of CPUs, or remove it" $config.reservedCpus) }}
  {{- end }}
  {{- $lists := list $config.sharedCpus $config.reservedCpus }}
  {{- range $config.pools }}{{ $lists = append $lists .cpus }}{{ end }}
  {{- range regexFindAll "[0-9]+ *- *[0-9]+" (toJson $lists) -1 }}
    {{- $ends := nospace . | splitList "-" }}
    {{- if gt (atoi (first $ends)) (atoi (last $ends)) }}
      {{- fail (printf "config has the CPU range %q; use LOW-HIGH" .) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if and (include "nodeplugin.draResource" .) (not (include "nodeplugin.dra" .)) }}
  {{- fail "dra.resource is served through DRA; also set dra.enabled" }}
{{- end }}
{{- if and (or (include "nodeplugin.policy" .) (include "nodeplugin.systemd" .)) (not (include "nodeplugin.fleet" .)) }}
  {{- fail "fleet.policy and fleet.systemd go with fleet.enabled; also set that" }}
{{- end }}
{{- if gt (len (ternary $config "" (kindIs "string" $config))) 1048576 }}
  {{- fail "config is over 1 MiB, which no ConfigMap can hold; check that it is the right file" }}
{{- end }}
{{- $selector := include "nodeplugin.selector" (list . "daemon") | fromYaml | keys | sortAlpha }}
{{- $ours := append $selector "app.kubernetes.io/version" }}
{{- $ofJobs := list "job-name" "controller-uid" "batch.kubernetes.io/job-name" "batch.kubernetes.io/controller-uid" }}
{{- include "nodeplugin.checkLabels" (list "commonLabels" .Values.commonLabels (concat $ours $ofJobs)) }}
{{- include "nodeplugin.checkLabels" (list "podLabels" .Values.podLabels $selector) }}
{{- range $key := list "podMonitor" "alerts" "dashboard" }}
  {{- $labels := dig "metrics" $key "labels" dict $.Values.AsMap }}
  {{- include "nodeplugin.checkLabels" (list (printf "metrics.%s.labels" $key) $labels $ours) }}
{{- end }}
{{- $size := 0 }}
{{- range $key, $value := .Values.podAnnotations }}
  {{- $size = add $size (len $key) (len $value) }}
  {{- $kind := regexFind "^container\\.(apparmor\\.security\\.beta|seccomp\\.security\\.alpha)\\.kubernetes\\.io/" $key }}
  {{- $isOurs := and (contains "apparmor" $kind) (hasSuffix "/daemon" $key) (eq $value "unconfined") }}
  {{- $isKeepers := and (contains "apparmor" $kind) (hasSuffix "/keeper" $key) (dig "keeper" "enabled" true $.Values.AsMap) }}
  {{- if and $kind (not $isOurs) (not $isKeepers) (not (and (contains "seccomp" $kind) (eq $value "runtime/default"))) }}
    {{- fail (printf "podAnnotations has %s, which differs from the pod's securityContext; remove it" $key) }}
  {{- end }}
{{- end }}
{{- if gt $size 262000 }}
  {{- fail "podAnnotations are too large for a pod, which can have 256 KiB; shorten them" }}
{{- end }}
{{- include "nodeplugin.checkResources" (list "resources" .Values.resources) }}
{{- include "nodeplugin.checkResources" (list "keeper.resources" (dig "keeper" "resources" dict .Values.AsMap)) }}
{{- include "nodeplugin.checkResources" (list "webhook.resources" .Values.webhook.resources) }}
{{- with include "nodeplugin.namedResource" . }}
  {{- if regexMatch "kubernetes\\.io/|^requests\\." . }}
    {{- fail (printf "dra.resource is %s, a name that Kubernetes keeps for itself; use a domain of your own" .) }}
  {{- end }}
{{- end }}
{{- if and .Values.metrics.alerts.enabled (not .Values.metrics.podMonitor.enabled) }}
  {{- fail "metrics.alerts select the PodMonitor's job; also set metrics.podMonitor.enabled" }}
{{- end }}
{{- if .Values.webhook.enabled }}
  {{- if and (eq $certificate.source "secret") (not (and $certificate.secretName $certificate.caBundle)) }}
    {{- fail "webhook.certificate.source is secret; also set its secretName and caBundle" }}
  {{- end }}
  {{- if and (ne $certificate.source "secret") (or $certificate.secretName $certificate.caBundle) }}
    {{- fail (printf "webhook.certificate.source is %s, which has no use for secretName or caBundle; set it to secret" $certificate.source) }}
  {{- end }}
  {{- if and (eq $certificate.source "cert-manager") $certificate.issuerRef (not $certificate.issuerRef.name) }}
    {{- fail "webhook.certificate.issuerRef has no name; set it" }}
  {{- end }}
  {{- if and (ne $certificate.source "cert-manager") $certificate.issuerRef }}
    {{- fail (printf "webhook.certificate.source is %s, which has no use for issuerRef; set it to cert-manager" $certificate.source) }}
  {{- end }}
{{- end }}
