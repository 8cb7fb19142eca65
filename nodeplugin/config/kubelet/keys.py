"""The kubelet's keys and flags that bear on CPUs and cgroups.

Only the keys and flags named here are kept, so a secret in the same file or command line goes no
further.
"""

from nodeplugin.config.documents import Value

Version = tuple[int, ...]
Fields = dict[str, Value]

WHOLE_CORES_OPTION = "full-pcpus-only"
STRICT_OPTION = "strict-cpu-reservation"
STRICT_SINCE = (1, 32)
STRICT_UNGATED_SINCE = (1, 33)
ALPHA_OPTIONS_GATE = "CPUManagerPolicyAlphaOptions"
DRA_SINCE = (1, 34)
FAIL_CGROUP_V1_SINCE = (1, 31)
FAIL_CGROUP_V1_BY_DEFAULT_SINCE = (1, 35)
# The words that Go's YAML reads as a boolean, if they have no quotes.
YAML_TRUE = ("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON")
YAML_FALSE = ("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF")

POLICY = "cpuManagerPolicy"
OPTIONS = "cpuManagerPolicyOptions"
RESERVED = "reservedSystemCPUs"
DRIVER = "cgroupDriver"
FAIL_CGROUP_V1 = "failCgroupV1"
ENDPOINT = "containerRuntimeEndpoint"
ENFORCED = "enforceNodeAllocatable"
# The kubelet does not start if either of these keys is set together with reservedSystemCPUs.
RESERVED_CGROUPS = ("kubeReservedCgroup", "systemReservedCgroup")
KEY_OF_FLAG = {
    "cpu-manager-policy": POLICY,
    "cpu-manager-policy-options": OPTIONS,
    "reserved-cpus": RESERVED,
    "topology-manager-policy": "topologyManagerPolicy",
    "topology-manager-scope": "topologyManagerScope",
    "cgroup-driver": DRIVER,
    "fail-cgroupv1": FAIL_CGROUP_V1,
    "container-runtime-endpoint": ENDPOINT,
    "enforce-node-allocatable": ENFORCED,
    "kube-reserved-cgroup": RESERVED_CGROUPS[0],
    "system-reserved-cgroup": RESERVED_CGROUPS[1],
}
# The feature gates stand apart from those keys, as no plan sets them and no report shows them.
GATES, GATES_FLAG = "featureGates", "feature-gates"
# So do the amounts that the kubelet reserves if it is given no list of CPUs.
AMOUNT_OF_FLAG = {"kube-reserved": "kubeReserved", "system-reserved": "systemReserved"}
KEYS = frozenset(KEY_OF_FLAG.values())


class Unknown(str):
    """Stands in for a setting whose value we cannot learn. Its text is the reason."""


def all_unknown(why: str) -> Fields:
    return dict.fromkeys(KEYS, Unknown(why))


def own_fields(config: Value) -> Fields:
    """Pick the keys that we use out of a KubeletConfiguration. As for the kubelet, case matters."""
    used = KEYS.union(AMOUNT_OF_FLAG.values())
    return {k: v for k, v in config.items() if k in used} if isinstance(config, dict) else {}


def gate_fields(config: Value) -> Fields:
    return {GATES: config[GATES]} if isinstance(config, dict) and GATES in config else {}
