{{- define "nodeplugin.capabilities" -}}
# To set the affinity of workloads' threads, for guard and for moves.
- SYS_NICE
# To enter the host's cgroup namespace, and a pod's network namespace for `near: nic:`.
# Also to hear of forks on a poller's CPU.
- SYS_ADMIN
# To open those namespaces, and the kubelet's config, under /proc/PID.
- SYS_PTRACE
{{- end }}

{{/*
Every directory of the host that the daemon sees, each under its own path or `at`. A socket's
directory is mounted and not the socket, which is made anew at each restart of its server.
Connecting to one needs no write access. `follow` lets later mounts and unmounts below the
directory through.
*/}}
{{- define "nodeplugin.hostMounts" -}}
mounts:
  - name: run
    path: /run/nodeplugin
    write: true
    why: Grants, and the files that workloads see. The runtime mounts them by this very path.
  - name: state
    path: /var/lib/nodeplugin
    write: true
    why: Cordons, sticky history and the last good config.
  - name: device-plugins
    path: {{ clean .Values.devicePluginDir | quote }}
    write: true
    why: The kubelet's registration socket, and ours.
  - name: pod-resources
    path: {{ print .Values.kubeletDir "/pod-resources" | clean | quote }}
    why: Which CPUs the kubelet gives out. The rest of its directory holds pods' secrets.
  - name: sysfs
    path: /sys
    why: The host's network interfaces, which a pod's own sysfs hides, and the topology.
  - name: cgroups
    path: /sys/fs/cgroup
    write: true
    why: Lifting CPU quotas, and capping budgets.
  - name: nri
    path: {{ dir .Values.nriSocket | quote }}
    why: The runtime's NRI socket.
  {{- $sockets := list "/run/containerd/containerd.sock" "/run/k3s/containerd/containerd.sock" "/run/crio/crio.sock" }}
  {{- with .Values.criSocket }}{{ $sockets = list . }}{{ end }}
  {{- range $index, $socket := $sockets }}
  {{- if ne (dir $socket) (dir $.Values.nriSocket) }}
  - name: cri-{{ $index }}
    path: {{ dir $socket | quote }}
    follow: true
    why: The CRI socket, through which a running container is moved or repaired.
  {{- end }}
  {{- end }}
  - name: dbus
    path: /run/dbus
    why: Telling systemd of a lifted quota, which daemon-reload would otherwise put back.
  - name: netns
    path: /run/netns
    follow: true
    why: Pods' network namespaces, to find the device behind a NIC.
  {{- if include "nodeplugin.dra" . }}
  - name: plugins-registry
    path: {{ print .Values.kubeletDir "/plugins_registry" | clean | quote }}
    write: true
    why: Our DRA driver's socket, which the kubelet finds there.
  {{- end }}
  {{- with include "nodeplugin.cdiDir" . }}
  - name: cdi
    path: {{ . | quote }}
    write: true
    why: The CDI specs that keep a container from starting without its pool.
  {{- end }}
  {{- if include "nodeplugin.tuning" . }}
  - name: irq
    path: /proc/irq
    at: /run/host-irq
    write: true
    why: The masks of interrupts. A runtime mounts nothing inside a container's /proc.
  - name: cpus
    path: /sys/devices/system/cpu
    write: true
    why: The wake latency and the governor of exclusive CPUs.
  {{- end }}
  {{- if .Values.openshift.enabled }}
  - name: openshift
    path: /etc/kubernetes
    why: Whether OpenShift's kubelet offers its own shared-CPU resource.
  {{- end }}
{{- end }}

{{/* A container can have one mount at a path, so those of one directory become one with all their rights. */}}
{{- define "nodeplugin.mountsByPath" -}}
{{- $byPath := dict }}
{{- $mounts := list }}
{{- range deepCopy . }}
  {{- $at := .at | default .path }}
  {{- $earlier := get $byPath $at }}
  {{- if or (has $at (list "/" "/etc/nodeplugin")) (and $earlier (ne (dig "path" "" ($earlier | default dict)) .path)) }}
    {{- fail (printf "the daemon's container has its own %s; choose another place in kubeletDir, devicePluginDir, nriSocket, criSocket or cdiDir" $at) }}
  {{- else if $earlier }}
    {{- $_ := merge $earlier (pick . "write" "follow") }}
  {{- else }}
    {{- $_ := set $byPath $at . }}
    {{- $mounts = append $mounts . }}
  {{- end }}
{{- end }}
{{- toYaml (dict "mounts" $mounts) }}
{{- end }}
