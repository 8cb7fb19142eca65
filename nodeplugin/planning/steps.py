"""What the operator does with the files, and what to know beforehand."""

import shlex
from dataclasses import dataclass

from nodeplugin import remedies
from nodeplugin.config.kubelet import STRICT_OPTION, STRICT_SINCE, Version
from nodeplugin.planning import files, low_latency
from nodeplugin.planning.cores import Plan

_DROP_IN = "90-nodeplugin.conf"


@dataclass(frozen=True, slots=True)
class Target:
    """What is known of the kubelet that the plan is for."""

    version: Version | None = None
    root: str = "/var/lib/kubelet"
    service: str = "kubelet"
    drop_in_dir: str | None = None
    flags: tuple[str, ...] = ()  # those that would beat the plan's file
    dra: bool = False
    low_latency: bool = False
    no_balancing: bool = False


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    text: str
    commands: tuple[str, ...]


_DRA_STEP = Step(
    "dra",
    "Claims need CDI. CRI-O and containerd 2 have it on; for containerd 1.7, "
    f"{remedies.ENABLE_CDI}. Under systemd, also add a clone's systemd/cdi.conf as a drop-in, "
    "and give the daemon --dra and the kubelet's --kubeconfig.",
    ("nodeplugin doctor --cdi",),
)


def steps(plan: Plan, target: Target) -> list[Step]:
    """The commands run as root, in the directory that holds the files."""
    checks = " --cdi" * target.dra + " --low-latency" * target.low_latency
    checks += " --no-balancing" * target.no_balancing
    return [
        Step(
            "drain",
            "Empty the node, as running pods may hold CPUs that are about to be reserved.",
            ("kubectl drain NODE --ignore-daemonsets",),
        ),
        _kubelet_step(target),
        *([_DRA_STEP] if target.dra else []),
        Step(
            "systemd",
            "Keep host daemons on the system CPUs. The drop-in holds from the next boot, and the "
            "loop until then (on cgroup v1, reboot in its place).",
            (
                f"install -D -m 644 {files.SYSTEMD} /etc/systemd/system.conf.d/{_DROP_IN}",
                remedies.confine_daemons(plan.system),
            ),
        ),
        Step(
            "interrupts",
            f"Move interrupts to the system CPUs. To make it last, boot with "
            f"irqaffinity={plan.system}, and if irqbalance runs, give it "
            f"IRQBALANCE_BANNED_CPULIST={plan.machine.online - plan.system}.",
            (remedies.move_interrupts(plan.system),),
        ),
        Step(
            "daemon",
            "Start the daemon under systemd; if the node lacks the unit, run a clone's "
            f"systemd/install in place of the last line. For a DaemonSet, give {files.VALUES} to "
            f"helm install instead. On OpenShift, {files.PROFILE} takes the place of the steps "
            "above, once its nodeSelector names your nodes.",
            (
                f"install -D -m 644 {files.CONFIG} {remedies.CONFIG_PATH}",
                "systemctl enable --now nodeplugin",
            ),
        ),
        *(_low_latency_steps(plan, target) if target.low_latency else ()),
        Step(
            "check",
            "Check the node and let pods back. Once a mixed pod runs, try nodeplugin verify.",
            (f"nodeplugin doctor{checks}", "kubectl uncordon NODE"),
        ),
    ]


def _low_latency_steps(plan: Plan, target: Target) -> list[Step]:
    drop_ins = {low_latency.DROP_IN: "nodeplugin", low_latency.IRQBALANCE: "irqbalance"}
    return [
        Step(
            "tuning",
            "Let the daemon's unit tune, and keep irqbalance, if there is one, on the system CPUs. "
            "A DaemonSet needs only the second line.",
            tuple(
                f"install -D -m 644 {file} /etc/systemd/system/{unit}.service.d/{_DROP_IN}"
                for file, unit in drop_ins.items()
            ),
        ),
        Step(
            "reboot",
            f"Give the kernel {low_latency.arguments(plan, target.no_balancing)}, which "
            f"{low_latency.KERNEL} holds too: with grubby --update-kernel=ALL --args, or in "
            "GRUB_CMDLINE_LINUX of /etc/default/grub and then update-grub. Then reboot.",
            ("systemctl reboot",),
        ),
    ]


def _kubelet_step(target: Target) -> Step:
    text = "Reserve the CPUs in the kubelet."
    directory = target.drop_in_dir or "/etc/kubernetes/kubelet.conf.d"
    if not target.drop_in_dir:
        text += (
            f" First give it the flag --config-dir={directory} (1.30 and later), or copy the "
            f"keys of {files.KUBELET} into its config file."
        )
    if target.flags:
        text += f" Remove {' and '.join(target.flags)}, as flags beat files."
    install = f"install -D -m 644 {files.KUBELET} {shlex.quote(f'{directory}/{_DROP_IN}')}"
    return Step("kubelet", text, (install, remedies.reset_kubelet(target.service, target.root)))


def notes(plan: Plan, target: Target) -> list[str]:
    found = []
    if target.version is None:
        found.append(
            f"The kubelet's version is unknown, so {files.KUBELET} is for 1.33 or later. An older "
            "one would not start with it: give --kubelet-version."
        )
    elif target.version < STRICT_SINCE:
        found.append(
            f"Kubelets before 1.32 have no {STRICT_OPTION}, so ordinary pods can run on the pools."
        )
    if target.dra and target.version and target.version < (1, 34):
        found.append("Claims need Kubernetes 1.34 or later; until then, use tickets.")
    if tickless := plan.reserved & plan.machine.nohz_full:
        found.append(f"Take CPU {tickless} out of nohz_full: it slows CPUs that switch tasks.")
    if target.low_latency:
        found += low_latency.notes(plan, target.no_balancing)
    if plan.wanted.split != "machine":
        domains = plan.machine.domains[plan.wanted.split]
        if full := [name for name, cpus in domains.items() if not cpus & plan.exclusive]:
            found.append(f"No core is left for pods in {', '.join(full)}.")
    return found
