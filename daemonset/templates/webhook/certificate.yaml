{{- $certificate := .Values.webhook.certificate }}
{{- $name := include "nodeplugin.webhookName" . }}
{{- if and .Values.webhook.enabled (eq $certificate.source "helm") }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "nodeplugin.webhookSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodeplugin.labels" (list . "webhook") | nindent 4 }}
type: kubernetes.io/tls
data:
  {{- include "nodeplugin.helmCertificate" . | fromJson | toYaml | nindent 2 }}
{{- else if and .Values.webhook.enabled (eq $certificate.source "cert-manager") }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "nodeplugin.webhookMetadata" . | nindent 2 }}
spec:
  secretName: {{ include "nodeplugin.webhookSecret" . }}
  dnsNames: [{{ include "nodeplugin.webhookHost" . }}]
  issuerRef:
    {{- $certificate.issuerRef | default (dict "kind" "Issuer" "name" $name) | toYaml | nindent 4 }}
{{- if not $certificate.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "nodeplugin.webhookMetadata" . | nindent 2 }}
spec:
  ca:
    secretName: {{ $name }}-ca
---
# An authority that outlives the certificates it signs, so that a renewal leaves the bundle alone.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
spec:
  isCA: true
  commonName: nodeplugin
  duration: 87600h
  secretName: {{ $name }}-ca
  issuerRef: {kind: Issuer, name: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
