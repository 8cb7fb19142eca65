image:
  # What hack/image builds. Push it to your registry and name it here.
  repository: localhost/nodeplugin
  # Empty is the chart's appVersion. To pin a digest, write TAG@sha256:...
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
# On the pods, and on every object that carries the release's labels.
commonLabels: {}

# text or json
logFormat: text

daemon:
  # false, with webhook.enabled, makes a release that holds only the webhook.
  enabled: true

# The daemon's file, as keys or as text (--set-file config=profile.yaml). sharedCpus has no default.
# It is a list inside the kubelet's reservedSystemCPUs, or unallocated to borrow free cores. A change
# needs no restart.
config:
#  sharedCpus: "2-3,34-35"
#  splitBy: numa
#  reservedCpus: "0-1,32-33"

# The daemon's nodes. Releases side by side must select different ones.
nodeSelector: {}
affinity: {}
# Nodes for this kind of work are usually tainted, and a node in trouble still needs its daemon.
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
# A ResourceQuota for the system- priority classes in use. Some clusters, such as GKE's, admit such
# pods only to a namespace that has one.
priorityQuota: true
podAnnotations: {}
podLabels: {}
# No limits: a throttled or killed daemon holds up the creation of containers.
resources:
  requests:
    cpu: 10m
    memory: 64Mi
# How many nodes are upgraded at a time. On each, the new daemon is up before the old one leaves.
maxUnavailable: 1
# The DaemonSet's, in place of that. Any but a surge leaves each node a while with no daemon.
updateStrategy: {}
# How long a new daemon must be ready before the old one leaves.
minReadySeconds: 0

fleet:
  # auto   The daemons report to the API server, make Events on pods and take orders.
  # true   The webhook also uses the reports, so every node's daemon must make them.
  # false  None of that.
  enabled: auto
  # The daemons take their config from a SharedCpuPolicy. `config` then serves only until the first.
  policy: false
  # The two resources, which an uninstall keeps, and the roles nodeplugin-viewer and
  # nodeplugin-operator. A release leaves them alone if the cluster has them from elsewhere.
  crds: true
  # Give the daemon's rights to the group nodeplugin:nodes too, for daemons under systemd.
  systemd: false

dra:
  # auto serves DRA claims on the nodes that can, which need Kubernetes 1.34 and CDI. With true, a
  # node that cannot reports a problem. Set false only on drained nodes.
  enabled: auto
  # auto serves openshift.io/shared-cpus through DRA, in place of tickets, on the nodes that have
  # the feature gate DRAExtendedResource. A name does that on every node, and "" on none.
  resource: auto
  # The DeviceClasses, which an uninstall keeps, and the policy for pods with spec.nodeName. A
  # release leaves them alone if the cluster has them from elsewhere.
  deviceClass: true
  # Let the kubelets' credentials read the class of that name, for daemons under systemd.
  systemd: false
# No container with a ticket starts without the daemon.
failClosed: true
# Give containers OPENSHIFT_SHARED_CPUS. CRI-O adds its CPUs to each update of a container, so a
# memory resize while daemon and keeper are down leaves a container on those alone.
openshiftVariable: true
tuning:
  # Lets the daemon write /proc/irq and the CPUs' sysfs files. allowTuning or allowGovernors in
  # `config` switches it on too, so set it for a SharedCpuPolicy that has those keys.
  enabled: false
keeper:
  # A second DaemonSet, which holds pools through a kubelet restart while the daemon is away.
  enabled: true
  resources:
    requests:
      memory: 16Mi

# The kubelet's --root-dir.
kubeletDir: /var/lib/kubelet
# It stays here even when the kubelet's root moves.
devicePluginDir: /var/lib/kubelet/device-plugins
nriSocket: /var/run/nri/nri.sock
# Empty mounts the directories of containerd, k3s and CRI-O, and the daemon takes the kubelet's.
criSocket: ""
# Where the runtime looks for CDI specs.
cdiDir: /var/run/cdi

metrics:
  # On the pod's own address. It also serves the probes.
  port: 9464
  # These two need the Prometheus Operator.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar. With no labels it gets grafana_dashboard: "1".
  dashboard:
    enabled: false
    labels: {}

networkPolicy:
  # Lets in only metrics and admission calls, and out only calls to the API server's ports.
  enabled: false
  # Who may scrape the daemon, as a NetworkPolicy's peers. Empty is anyone.
  metricsFrom: []
  apiServerPorts: [443, 6443]

openshift:
  # Adds a SecurityContextConstraints and the management-workload annotation.
  enabled: false

webhook:
  # One release in a cluster should have it.
  enabled: false
  # The resource names it watches for. Empty is config.resources, or else the daemon's defaults.
  tickets: []
  # Refuse pods whose namespace does not allow them with workload.mixedcpus.openshift.io/allowed.
  requireNamespaceAnnotation: true
  # Admit pods with spec.resources, where the kubelets have the gate PodLevelResourceManagers.
  podLevelResources: false
  # What becomes of a pod that asks for a ticket while the webhook is down: Fail or Ignore.
  failurePolicy: Fail
  certificate:
    # helm          made at install and kept on upgrade; differs at every `helm template`
    # secret        the kubernetes.io/tls Secret secretName, signed by caBundle
    # cert-manager  issued by issuerRef, or by a self-signed authority of the release's own
    # openshift     issued by OpenShift's service CA
    source: helm
    secretName: ""
    # PEM (--set-file webhook.certificate.caBundle=ca.crt)
    caBundle: ""
    issuerRef: {}
  replicas: 2
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
