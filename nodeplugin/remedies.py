"""Shell commands that `plan` gives as steps and `doctor` as fixes."""

import shlex
from collections.abc import Iterable

from nodeplugin.cpuset import CpuSet

CONFIG_PATH = "/etc/nodeplugin/config.yaml"
HOST_UNITS = ("init.scope", "system.slice", "user.slice")
DROP_IN = "90-nodeplugin.conf"
_INIT_DROP_INS = "/etc/systemd/system/init.scope.d"
_IRQBALANCE_DROP_INS = "/etc/systemd/system/irqbalance.service.d"
IRQBALANCE_DROP_IN = f"{_IRQBALANCE_DROP_INS}/{DROP_IN}"
IRQBALANCE_ENVIRONMENT = f"{_IRQBALANCE_DROP_INS}/90-nodeplugin.env"
BAN_LIST = "IRQBALANCE_BANNED_CPULIST"
BAN_MASK = "IRQBALANCE_BANNED_CPUS"  # the older name, which wins unless it is empty
RESTART_IRQBALANCE = (
    "systemctl daemon-reload && "
    "if systemctl -q is-active irqbalance; then systemctl restart irqbalance; fi"
)
MANAGER_DIR = "/etc/systemd/system.conf.d"
# From Linux 6.2 a container inherits the affinity of the runtime, unless that resets it.
FIXED_RUNTIMES = "runc 1.2.7, 1.3.1 or later, or crun 1.9.2 or later"
CLASSES_COMMAND = "kubectl apply -f daemonset/rendered/classes.yaml"
APPLY_CLASSES = f"upgrade the Helm release or, for daemons under systemd, run {CLASSES_COMMAND}"
ENABLE_CDI = (
    'set enable_cdi = true under [plugins."io.containerd.grpc.v1.cri"], or in a config of version '
    '3 or later under [plugins."io.containerd.cri.v1.runtime"], and restart containerd'
)


def reset_kubelet(service: str, root: str) -> str:
    state = shlex.quote(f"{root}/cpu_manager_state")
    return f"systemctl stop {service}; rm -f {state}; systemctl start {service}"


def confine_daemons(cpus: CpuSet, units: Iterable[str] = HOST_UNITS) -> str:
    """Return a command that keeps the host's units on `cpus`, also after a reboot.

    It sets a cpuset, because the containers that the units start would inherit a CPUAffinity.
    systemd's own init.scope is transient and forgets `set-property`, so it also gets a drop-in.
    """
    names = " ".join(units)
    return (
        f"for unit in {names}; do systemctl set-property $unit AllowedCPUs={cpus}; done && "
        f"mkdir -p {_INIT_DROP_INS} && "
        f"printf '[Scope]\\nAllowedCPUs={cpus}\\n' >{_INIT_DROP_INS}/{DROP_IN}"
    )


def irqbalance_files(banned: CpuSet, as_mask: bool = False) -> dict[str, str]:
    """Return the texts, by their paths, that make irqbalance keep interrupts off `banned`.

    A drop-in's `Environment=` would not do: the unit's own environment files beat it, and only a
    later file beats those. `as_mask` is for an irqbalance that does not know the list.
    """
    bits = sum(1 << cpu for cpu in banned) if as_mask else 0
    mask = bits.to_bytes((bits.bit_length() + 31) // 32 * 4).hex(",", 4)
    return {
        IRQBALANCE_ENVIRONMENT: f"{BAN_MASK}={mask}\n{BAN_LIST}={banned}\n",
        IRQBALANCE_DROP_IN: f"[Service]\nEnvironmentFile=-{IRQBALANCE_ENVIRONMENT}\n",
    }


def ban_irqbalance(banned: CpuSet) -> str:
    writes = (
        f"printf '%s\\n' {shlex.join(text.splitlines())} >{path}"
        for path, text in irqbalance_files(banned).items()
    )
    return " && ".join([f"mkdir -p {_IRQBALANCE_DROP_INS}", *writes, RESTART_IRQBALANCE])


def move_interrupts(cpus: CpuSet) -> str:
    """Return a command that moves every interrupt it can to `cpus`.

    The kernel refuses to move the interrupts that it manages, hence the `|| true`.
    """
    return (
        f"for irq in /proc/irq/*/smp_affinity_list; do echo {cpus} >$irq || true; done 2>/dev/null"
    )


def too_old_to_borrow(release: str) -> str:
    return (
        f"sharedCpus: unallocated needs Linux 6.2 or later, as {release} unpins every thread when "
        "a pool's CPUs change; upgrade the kernel, or reserve the pools"
    )


BORROW = (
    "This kubelet needs no change, and the node no drain, for pools that borrow its free cores: "
    "set sharedCpus: unallocated. Reserved pools remain the choice for the strictest latency."
)
