{{- if include "nodeplugin.keeper" . }}
# The keeper has a pod of its own, so that it outlasts the daemon's.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "nodeplugin.keeperMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nodeplugin.selector" (list . "keeper") | nindent 6 }}
  # It has no probe, so this gives a new keeper the time to connect before the old one leaves.
  minReadySeconds: {{ max 5 (.Values.minReadySeconds | default 0) }}
  {{- include "nodeplugin.podHead" (list . "keeper") | nindent 2 }}
    spec:
      {{- include "nodeplugin.podPlacement" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: keeper
          {{- include "nodeplugin.image" . | nindent 10 }}
          args:
            - keep
            - --log-format={{ .Values.logFormat | default "text" }}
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
            {{- if ne (dir .Values.nriSocket) "/run/nodeplugin" }}
            - {name: nri, mountPath: {{ dir .Values.nriSocket | quote }}, readOnly: true}
            {{- end }}
      volumes:
        - name: run
          hostPath: {path: /run/nodeplugin, type: DirectoryOrCreate}
        - name: nri
          hostPath: {path: {{ dir .Values.nriSocket | quote }}, type: DirectoryOrCreate}
{{- end }}
