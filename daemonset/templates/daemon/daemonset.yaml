{{- if .Values.daemon.enabled }}
{{- $mounts := (include "nodeplugin.hostMounts" . | fromYaml).mounts }}
{{- $dra := include "nodeplugin.dra" . }}
{{- $fleet := include "nodeplugin.reports" . }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "nodeplugin.daemonMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nodeplugin.selector" (list . "daemon") | nindent 6 }}
  {{- with .Values.minReadySeconds }}
  minReadySeconds: {{ . }}
  {{- end }}
  updateStrategy:
    {{- with .Values.updateStrategy }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    type: RollingUpdate
    rollingUpdate:
      # The new daemon stands by, and takes over as the old one leaves.
      maxSurge: {{ .Values.maxUnavailable }}
      maxUnavailable: 0
    {{- end }}
  template:
    metadata:
      labels:
        {{- include "nodeplugin.selector" (list . "daemon") | nindent 8 }}
        {{- with merge (dict) (.Values.podLabels | default dict) (.Values.commonLabels | default dict) }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- if or .Values.podAnnotations .Values.openshift.enabled }}
      annotations:
        {{- if .Values.openshift.enabled }}
        {{- include "nodeplugin.managementWorkload" . | nindent 8 }}
        {{- end }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "nodeplugin.name" . }}
      automountServiceAccountToken: {{ not (empty (or $dra $fleet)) }}
      enableServiceLinks: false
      # To see workloads' threads under the ids that cgroup files use.
      hostPID: true
      priorityClassName: {{ .Values.priorityClassName | quote }}
      terminationGracePeriodSeconds: 10
      nodeSelector:
        {{- merge (dict) (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- range $key := list "affinity" "tolerations" "imagePullSecrets" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: daemon
          {{- include "nodeplugin.image" . | nindent 10 }}
          # Under cgroup v2, a process cannot move threads that lie outside its cgroup namespace.
          command: [nsenter, --cgroup=/proc/1/ns/cgroup, nodeplugin]
          args:
            - run
            {{- if .Values.config }}
            - --config=/etc/nodeplugin/config.yaml
            {{- end }}
            - --log-format={{ .Values.logFormat }}
            - --metrics-address=:{{ .Values.metrics.port }}
            - {{ print "--kubelet-dir=" (clean .Values.kubeletDir) | quote }}
            - {{ print "--device-plugin-dir=" (clean .Values.devicePluginDir) | quote }}
            - {{ print "--nri-socket=" .Values.nriSocket | quote }}
            {{- with .Values.criSocket }}
            - {{ print "--cri-socket=" . | quote }}
            {{- end }}
            {{- with include "nodeplugin.cdiDir" . }}
            - {{ print "--cdi-dir=" . | quote }}
            {{- end }}
            {{- if include "nodeplugin.tuning" . }}
            - --irq-dir=/run/host-irq
            {{- end }}
            {{- if not (dig "openshiftVariable" true .Values.AsMap) }}
            - --no-openshift-variable
            {{- end }}
            {{- if not (include "nodeplugin.failClosed" .) }}
            - --no-fail-closed
            {{- end }}
            - --{{ get (dict "on" "dra" "auto" "dra-if-possible") $dra | default "no-dra" }}
            {{- with include "nodeplugin.namedResource" . }}
            - --dra-resource={{ . }}
            {{- else }}
            {{- if and $dra (not (include "nodeplugin.draResource" .)) }}
            - --no-dra-resource
            {{- end }}
            {{- end }}
            {{- if $fleet }}
            - --{{ if include "nodeplugin.policy" . }}policy{{ else }}fleet{{ end }}
            - --namespace={{ .Release.Namespace }}
            {{- end }}
            {{- if or $dra $fleet }}
            - --node-name=$(NODE_NAME)
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.metrics.port }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /standbyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            # The sockets and the cgroup files are root's.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                {{- include "nodeplugin.capabilities" . | nindent 16 }}
            seccompProfile: {type: RuntimeDefault}
            # The default profile and label deny the host's sockets and other processes' /proc.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            {{- if .Values.config }}
            # The whole directory and no subPath, so that a change reaches the running daemon.
            - name: config
              mountPath: /etc/nodeplugin
              readOnly: true
            {{- end }}
            {{- range $mounts }}
            # {{ .why }}
            - name: {{ .name }}
              mountPath: {{ .at | default .path | quote }}
              readOnly: {{ not .write }}
              {{- if .follow }}
              mountPropagation: HostToContainer
              {{- end }}
            {{- end }}
        {{- if dig "keeper" "enabled" true .Values.AsMap }}
        - name: keeper
          {{- include "nodeplugin.image" . | nindent 10 }}
          args:
            - keep
            - --log-format={{ .Values.logFormat }}
            - {{ print "--nri-socket=" .Values.nriSocket | quote }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- dig "keeper" "resources" (dict "requests" (dict "memory" "16Mi")) .Values.AsMap | toYaml | nindent 12 }}
          securityContext:
            # The runtime's socket is root's.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: run, mountPath: /run/nodeplugin, readOnly: true}
            - {name: nri, mountPath: {{ dir .Values.nriSocket | quote }}, readOnly: true}
        {{- end }}
      volumes:
        {{- if .Values.config }}
        - name: config
          configMap:
            name: {{ include "nodeplugin.name" . }}
        {{- end }}
        {{- range $mounts }}
        - name: {{ .name }}
          hostPath: {path: {{ .path | quote }}, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
