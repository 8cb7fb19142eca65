"""Shell commands that `plan` gives as steps and `doctor` as fixes."""

import shlex

from nodeplugin.cpuset import CpuSet

CONFIG_PATH = "/etc/nodeplugin/config.yaml"
ENABLE_CDI = (
    'set enable_cdi = true under [plugins."io.containerd.grpc.v1.cri"], or in a config of version '
    '3 under [plugins."io.containerd.cri.v1.runtime"], and restart containerd'
)


def reset_kubelet(service: str, root: str) -> str:
    state = shlex.quote(f"{root}/cpu_manager_state")
    return f"systemctl stop {service}; rm -f {state}; systemctl start {service}"


def confine_daemons(cpus: CpuSet) -> str:
    return (
        "for unit in init.scope system.slice user.slice; do "
        f"systemctl set-property --runtime $unit AllowedCPUs={cpus}; done"
    )


def move_interrupts(cpus: CpuSet) -> str:
    """The kernel refuses to move the interrupts that it manages, hence the `|| true`."""
    return (
        f"for irq in /proc/irq/*/smp_affinity_list; do echo {cpus} >$irq || true; done 2>/dev/null"
    )
