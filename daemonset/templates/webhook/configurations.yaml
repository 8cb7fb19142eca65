{{- if .Values.webhook.enabled }}
{{- $source := .Values.webhook.certificate.source }}
{{- $watched := append (include "nodeplugin.tickets" . | fromJsonArray) "nodeplugin.io/shared-cpu-percent" }}
{{- /* These stand for our device classes. Unlike a ticket, they can be in requests alone. */}}
{{- $classes := list "deviceclass.resource.kubernetes.io/shared-cpus" "deviceclass.resource.kubernetes.io/shared-cpus-by-resource" }}
{{- range $path, $kind := dict "mutate" "Mutating" "validate" "Validating" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  name: {{ include "nodeplugin.webhookClusterName" $ }}
  labels:
    {{- include "nodeplugin.labels" (list $ "webhook") | nindent 4 }}
  {{- if eq $source "cert-manager" }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/{{ include "nodeplugin.webhookName" $ }}
  {{- else if eq $source "openshift" }}
  annotations:
    service.beta.openshift.io/inject-cabundle: "true"
  {{- end }}
webhooks:
  {{- range $forClaims := ternary (list false true) (list false) (not (empty (include "nodeplugin.dra" $))) }}
  - name: {{ $path }}{{ if $forClaims }}-claims{{ end }}.nodeplugin.io
    admissionReviewVersions: [v1]
    sideEffects: None
    {{- if $forClaims }}
    # Only a lookup tells whose a claim is, and other drivers' pods must not depend on us.
    failurePolicy: Ignore
    timeoutSeconds: 3
    {{- else }}
    failurePolicy: {{ $.Values.webhook.failurePolicy }}
    timeoutSeconds: 10
    {{- end }}
    clientConfig:
      service:
        name: {{ include "nodeplugin.webhookName" $ }}
        namespace: {{ $.Release.Namespace | quote }}
        path: /{{ $path }}
      {{- with include "nodeplugin.caBundle" $ }}
      caBundle: {{ . }}
      {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    {{- if eq $path "mutate" }}
    reinvocationPolicy: IfNeeded
    {{- if or $forClaims (not (include "nodeplugin.fleet" $)) }}
    objectSelector:
      matchExpressions:
        - {key: nodeplugin.io/group, operator: Exists}
    {{- end }}
    {{- end }}
    # The API server decides this by itself, so an outage blocks no other pod.
    matchConditions:
      {{- if $forClaims }}
      - name: has-claims
        expression: has(object.spec.resourceClaims)
      {{- end }}
      - name: {{ if $forClaims }}has-no-ticket{{ else }}asks-for-shared-cpus{{ end }}
        expression: >-
          {{ if $forClaims }}!{{ end }}(object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : []))
          .exists(c, has(c.resources) && ((has(c.resources.limits) &&
          {{ toJson $watched }}
          .exists(name, name in c.resources.limits && c.resources.limits[name] != "0")) ||
          (has(c.resources.requests) &&
          {{ toJson $classes }}
          .exists(name, name in c.resources.requests && c.resources.requests[name] != "0"))))
  {{- end }}
{{- end }}
{{- end }}
