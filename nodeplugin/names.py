"""Names that pods, the kubelet and other programs know us by."""

PREFIX = "nodeplugin.io/"
DEFAULT_RESOURCES = ("openshift.io/shared-cpus", "workload.openshift.io/enable-shared-cpus")
OPENSHIFT_RESOURCE = DEFAULT_RESOURCES[1]
PROTOTYPE_RESOURCE = "openshift.io/mutualcpu"
BUDGET_RESOURCE = PREFIX + "shared-cpu-percent"
GROUP_LABEL = PREFIX + "group"

DRIVER = "shared-cpus.nodeplugin.io"
DEVICE_CLASS = "shared-cpus"
RESOURCE_CLASS = "shared-cpus-by-resource"  # the class of a resource served through DRA
PERCENT = "percent"  # the capacity from which a claim takes its budget
CDI_KIND = PREFIX + "shared-cpus"

FLEET_API = PREFIX + "v1alpha1"
POLICY_KIND = "SharedCpuPolicy"
POLICY_FILE = "policy.json"  # in the state directory: the last policy to select this node

GRANT_FOLDERS = ("grants", "claim-grants")  # in the run directory: of tickets, and of claims
LOANS_FILE = "loans.json"  # in the run directory, while pools borrow CPUs
CONTROL_SOCKET = "control.sock"  # in the run directory
MAX_CONTROL_REQUEST_BYTES = 1024 * 1024
TICKET_MOUNT = "/run/shared-cpus"
BUDGET_MOUNT = "/run/shared-cpu-percent"

# The parts of a blocker, which `store/blockers.py` explains. A pod's events show these names.
DAEMON_LINK = "wait-for-nodeplugin"  # in the run directory
BLOCKER_FOLDER = f".{DAEMON_LINK}"  # in the directory that a container with a ticket sees
BLOCKER_MOUNT, BLOCKER_FILE = f"{TICKET_MOUNT}/{BLOCKER_FOLDER}", "/dev/null"
NEVER_THERE = "/nodeplugin-did-not-place-this-container"

SHARED_VARIABLES = ("SHARED_CPUS", "OPENSHIFT_SHARED_CPUS")
EXCLUSIVE_VARIABLES = ("EXCLUSIVE_CPUS", "OPENSHIFT_ISOLATED_CPUS")
PROTOTYPE_VARIABLE = "OPENSHIFT_MUTUAL_CPUS"

INTERRUPTS, WAKE_LATENCY, GOVERNOR = "interrupts", "wake-latency", "governor"
GOVERNOR_NAME = r"[a-z][a-z0-9_-]{0,14}"  # the kernel's limit

NAMESPACE = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
POOL_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
RESOURCE_NAME = rf"[a-z0-9](?:[a-z0-9.-]{{0,251}}[a-z0-9])?/{POOL_NAME}"

# Where things are, unless a flag says otherwise.
RUN_DIR = "/run/nodeplugin"
NRI_SOCKET = "/var/run/nri/nri.sock"
KUBELET_DIR = "/var/lib/kubelet"
CPU_MANAGER_STATE = "cpu_manager_state"  # in the kubelet's directory
POD_RESOURCES_SOCKET = "pod-resources/kubelet.sock"  # in the kubelet's directory
