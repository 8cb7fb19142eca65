{{- define "nodeplugin.webhookSecret" -}}
{{ .Values.webhook.certificate.secretName | default (print (include "nodeplugin.webhookName" .) "-tls") }}
{{- end }}

{{- define "nodeplugin.webhookHost" -}}
{{ include "nodeplugin.webhookName" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/*
The data of the Secret under `source: helm`, as JSON: what the cluster has, or else a new
certificate. The first call keeps its answer in the context, so that all templates agree.
*/}}
{{- define "nodeplugin.helmCertificate" -}}
{{- if not .helmCertificate }}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace (include "nodeplugin.webhookSecret" .)).data | default dict }}
  {{- if not (get $data "ca.crt") }}
    {{- $host := include "nodeplugin.webhookHost" . }}
    {{- $authority := genCA "nodeplugin" 3650 }}
    {{- $issued := genSignedCert "nodeplugin-webhook" nil (list $host) 3650 $authority }}
    {{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) }}
  {{- end }}
  {{- $_ := set . "helmCertificate" $data }}
{{- end }}
{{- toJson .helmCertificate }}
{{- end }}

{{/* In base64. Empty when cert-manager or OpenShift fills it in. */}}
{{- define "nodeplugin.caBundle" -}}
{{- if eq .Values.webhook.certificate.source "helm" }}
  {{- get (include "nodeplugin.helmCertificate" . | fromJson) "ca.crt" }}
{{- else }}
  {{- .Values.webhook.certificate.caBundle | default "" | b64enc }}
{{- end }}
{{- end }}
