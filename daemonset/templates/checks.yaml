{{- /* Faults that span several values, which the schema could only report obscurely. */}}
{{- $config := .Values.config | default dict }}
{{- $certificate := .Values.webhook.certificate }}
{{- if not (or (include "nodeplugin.hasDaemons" .) .Values.webhook.enabled (dig "dra" "systemd" false .Values.AsMap)) }}
  {{- fail "daemon.enabled and webhook.enabled are both false; turn one on" }}
{{- end }}
{{- if and .Values.daemon.enabled (kindIs "map" $config) }}
  {{- if not (or (hasKey $config "sharedCpus") (hasKey $config "pools") (and (include "nodeplugin.policy" .) (not $config))) }}
    {{- fail "config names no pool; set config.sharedCpus, such as --set config.sharedCpus=2-3" }}
  {{- end }}
  {{- if and (hasKey $config "sharedCpus") (hasKey $config "pools") }}
    {{- fail "config.pools takes the place of config.sharedCpus; keep one" }}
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
{{- range $key := list "name" "instance" "component" "version" }}
  {{- if hasKey ($.Values.commonLabels | default dict) (print "app.kubernetes.io/" $key) }}
    {{- fail (printf "commonLabels has app.kubernetes.io/%s, which the chart sets; remove it" $key) }}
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
  {{- if and (ne $certificate.source "cert-manager") $certificate.issuerRef }}
    {{- fail (printf "webhook.certificate.source is %s, which has no use for issuerRef; set it to cert-manager" $certificate.source) }}
  {{- end }}
{{- end }}
