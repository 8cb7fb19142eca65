{{- /* Faults that span several values, which the schema could only report obscurely. */}}
{{- $config := .Values.config | default dict }}
{{- $certificate := .Values.webhook.certificate }}
{{- if not (or .Values.daemon.enabled .Values.webhook.enabled) }}
  {{- fail "daemon.enabled and webhook.enabled are both false; turn one on" }}
{{- end }}
{{- if and .Values.daemon.enabled (kindIs "map" $config) }}
  {{- if not (or (hasKey $config "sharedCpus") (hasKey $config "pools")) }}
    {{- fail "config names no pool; set config.sharedCpus, such as --set config.sharedCpus=2-3" }}
  {{- end }}
  {{- if and (hasKey $config "sharedCpus") (hasKey $config "pools") }}
    {{- fail "config.pools takes the place of config.sharedCpus; keep one" }}
  {{- end }}
{{- end }}
{{- if and (include "nodeplugin.draResource" .) (not (include "nodeplugin.dra" .)) }}
  {{- fail "dra.resource is served through DRA; also set dra.enabled" }}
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
