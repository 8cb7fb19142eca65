{{- if .Values.webhook.enabled }}
{{- $webhook := .Values.webhook }}
{{- $selector := include "nodeplugin.selector" (list . "webhook") }}
{{- $fromHelm := eq $webhook.certificate.source "helm" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "nodeplugin.webhookMetadata" . | nindent 2 }}
spec:
  replicas: {{ toYaml $webhook.replicas }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
        {{- with .Values.commonLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- if or $fromHelm .Values.openshift.enabled }}
      annotations:
        {{- if .Values.openshift.enabled }}
        {{- include "nodeplugin.managementWorkload" . | nindent 8 }}
        {{- end }}
        {{- if $fromHelm }}
        # A new bundle counts at once, while a new Secret takes a minute to reach a running pod.
        checksum/authority: {{ include "nodeplugin.caBundle" . | sha256sum | quote }}
        {{- end }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "nodeplugin.webhookName" . }}
      priorityClassName: {{ $webhook.priorityClassName | quote }}
      nodeSelector:
        {{- merge (dict) ($webhook.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- with $webhook.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- $selector | nindent 14 }}
      containers:
        - name: webhook
          {{- include "nodeplugin.image" . | nindent 10 }}
          args:
            - webhook
            - --address=:8443
            - --log-format={{ .Values.logFormat | default "text" }}
            - --tls-cert=/etc/nodeplugin/tls/tls.crt
            - --tls-key=/etc/nodeplugin/tls/tls.key
            {{- if and .Values.daemon.enabled .Values.config (not (include "nodeplugin.fleet" .)) }}
            - {{ include "nodeplugin.allowed" (list . "allowTuning") | print "--allow-tuning=" | quote }}
            - {{ include "nodeplugin.allowed" (list . "allowGovernors") | print "--allow-governors=" | quote }}
            {{- end }}
            {{- range include "nodeplugin.tickets" . | fromJsonArray }}
            - {{ print "--resource=" . | quote }}
            {{- end }}
            {{- if $webhook.podLevelResources }}
            - --pod-level-resources
            {{- end }}
            {{- if include "nodeplugin.dra" . }}
            - --dra
            {{- end }}
            {{- if include "nodeplugin.fleet" . }}
            - --fleet
            {{- end }}
            {{- if not $webhook.requireNamespaceAnnotation }}
            - --any-namespace
            {{- end }}
          ports:
            - name: https
              containerPort: 8443
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 1
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 3
            timeoutSeconds: 3
          lifecycle:
            # Go on answering until the Service has dropped this pod.
            preStop:
              sleep: {seconds: 3}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml $webhook.resources | nindent 12 }}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - name: tls
              mountPath: /etc/nodeplugin/tls
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: {{ include "nodeplugin.webhookSecret" . | quote }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "nodeplugin.webhookMetadata" . | nindent 2 }}
  {{- if eq $webhook.certificate.source "openshift" }}
  annotations:
    service.beta.openshift.io/serving-cert-secret-name: {{ include "nodeplugin.webhookSecret" . }}
  {{- end }}
spec:
  selector:
    {{- $selector | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "nodeplugin.webhookMetadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- end }}
