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
  minReadySeconds: {{ int . }}
  {{- end }}
  {{- include "nodeplugin.podHead" (list . "daemon") | nindent 2 }}
    spec:
      {{- include "nodeplugin.podPlacement" . | nindent 6 }}
      automountServiceAccountToken: {{ not (empty (or $dra $fleet)) }}
      # To see workloads' threads under the ids that cgroup files use.
      hostPID: true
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
            - --log-format={{ .Values.logFormat | default "text" }}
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
            {{- range (include "nodeplugin.mountsByPath" $mounts | fromYaml).mounts }}
            # {{ .why }}
            - name: {{ .name }}
              mountPath: {{ .at | default .path | quote }}
              readOnly: {{ not .write }}
              {{- if .follow }}
              mountPropagation: HostToContainer
              {{- end }}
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
