"""The kubelet's keys and flags that bear on CPUs.

Only those named here are kept, so a token in the same file or command line goes no further.
"""

from nodeplugin.config.documents import Value

Version = tuple[int, ...]
Fields = dict[str, Value]

WHOLE_CORES_OPTION = "full-pcpus-only"
STRICT_OPTION = "strict-cpu-reservation"
STRICT_SINCE = (1, 32)
STRICT_UNGATED_SINCE = (1, 33)
ALPHA_OPTIONS_GATE = "CPUManagerPolicyAlphaOptions"

POLICY = "cpuManagerPolicy"
OPTIONS = "cpuManagerPolicyOptions"
RESERVED = "reservedSystemCPUs"
DRIVER = "cgroupDriver"
ENDPOINT = "containerRuntimeEndpoint"
ENFORCED = "enforceNodeAllocatable"
# The kubelet does not start with one of these beside reservedSystemCPUs.
RESERVED_CGROUPS = ("kubeReservedCgroup", "systemReservedCgroup")
KEY_OF_FLAG = {
    "cpu-manager-policy": POLICY,
    "cpu-manager-policy-options": OPTIONS,
    "reserved-cpus": RESERVED,
    "topology-manager-policy": "topologyManagerPolicy",
    "topology-manager-scope": "topologyManagerScope",
    "cgroup-driver": DRIVER,
    "container-runtime-endpoint": ENDPOINT,
    "enforce-node-allocatable": ENFORCED,
    "kube-reserved-cgroup": RESERVED_CGROUPS[0],
    "system-reserved-cgroup": RESERVED_CGROUPS[1],
}
KEYS = frozenset(KEY_OF_FLAG.values())


class Unknown(str):
    """In place of a value that a file cannot tell. Its text says why."""


def all_unknown(why: str) -> Fields:
    return dict.fromkeys(KEYS, Unknown(why))


def own_fields(config: Value) -> Fields:
    """The settings in a KubeletConfiguration. The kubelet minds the case of a key."""
    return {k: v for k, v in config.items() if k in KEYS} if isinstance(config, dict) else {}
