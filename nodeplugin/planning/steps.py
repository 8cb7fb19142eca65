"""The steps by which an operator applies a plan's files, and the notes to read beforehand."""

import shlex
from dataclasses import dataclass

from nodeplugin import remedies
from nodeplugin.config.kubelet.keys import STRICT_OPTION, STRICT_SINCE
from nodeplugin.kernel_arguments import BOOT_CPU
from nodeplugin.names import KUBELET_DIR
from nodeplugin.planning import files, low_latency
from nodeplugin.planning.cores import Plan
from nodeplugin.planning.own_forms import K0S_PROFILE
from nodeplugin.planning.target import Target
from nodeplugin.remedies import DROP_IN

DROP_IN_DIR = "/etc/kubernetes/kubelet.conf.d"  # for a kubelet that has none
_HELM = f"helm install nodeplugin CHART -n nodeplugin --create-namespace -f {files.VALUES}"


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    text: str
    commands: tuple[str, ...]


_CHART_STEP = Step("daemon", "Install the chart.", (_HELM,))


def _without_command(name: str, text: str, reason: str) -> Step:
    return Step(name, f"{text} There is no command, because {reason}.", ())


def steps(plan: Plan, target: Target) -> list[Step]:
    """Return the plan's steps. Their commands run as root, in the directory of the plan's files."""
    checks = " --cdi" * target.dra + " --low-latency" * target.low_latency
    checks += " --no-balancing" * target.no_balancing
    drain = Step(
        "drain",
        "Empty the node, as running pods may hold CPUs that are about to be reserved.",
        ("kubectl drain NODE --ignore-daemonsets",),
    )
    if target.is_on("talos", "openshift"):
        return _steps_with_no_shell(plan, target, drain, checks)
    return [
        drain,
        _kubelet_step(target),
        *([_dra_step(target)] if target.dra else []),
        _systemd_step(plan, target),
        _interrupts_step(plan),
        _CHART_STEP if target.needs_chart else _daemon_step(target),
        *(_low_latency_steps(plan, target) if target.low_latency else ()),
        Step(
            "check",
            "Check the node and let pods back. Once a mixed pod runs, try nodeplugin verify.",
            (f"nodeplugin doctor{checks}", "kubectl uncordon NODE"),
        ),
    ]


def _steps_with_no_shell(plan: Plan, target: Target, drain: Step, checks: str) -> list[Step]:
    """Return the steps for Talos or OpenShift.

    They need no shell on the node, and run wherever kubectl does.
    """
    arguments = f"irqaffinity={plan.system}"
    if target.low_latency:
        arguments = low_latency.arguments(plan, target.no_balancing)
    if target.is_on("talos"):
        first = [drain, *_talos_steps(target, arguments)]
    else:
        text = (
            f"Make the nodeSelector of {files.PROFILE} name your nodes, and apply it. OpenShift "
            "drains and reboots them, and confines its daemons and the interrupts."
        )
        first = [Step("kubelet", text, (f"oc apply -f {files.PROFILE}",))]
    check = (
        f"kubectl -n nodeplugin exec POD -- nodeplugin doctor{checks}",
        "kubectl uncordon NODE",
    )
    return [
        *first,
        _CHART_STEP,
        Step("check", "Check each node through its daemon's pod, and let pods back.", check),
    ]


def _talos_steps(target: Target, kernel_arguments: str) -> list[Step]:
    old, new = target.own_files
    patch = "talosctl -n NODE patch machineconfig --patch"
    return [
        Step(
            "kubelet",
            f"Patch the machine's config: with {new} if it has a KubeletConfig document, as a "
            f"cluster made with 1.14 or later does, and otherwise with {old}. Talos refuses the "
            "one that does not fit. Before 1.14, the patch also reboots the node.",
            (f"{patch} @{new} || {patch} @{old}",),
        ),
        Step(
            "reboot",
            f"Give the node's kernel {kernel_arguments}, and reboot. Should the kubelet refuse "
            "its old cpu_manager_state, reset the EPHEMERAL partition.",
            ("talosctl -n NODE reboot",),
        ),
    ]


def _dra_step(target: Target) -> Step:
    text = (
        "Claims need CDI. CRI-O and containerd 2 have it on; for containerd 1.7, "
        f"{remedies.ENABLE_CDI}."
    )
    if target.needs_chart:
        text += (
            " On EKS claims also need the DaemonSet, as the kubelet's kubeconfig uses exec, which "
            "the daemon does not support."
        )
    else:
        text += (
            " Under systemd, also add a clone's systemd/cdi.conf as a drop-in, and give the daemon "
            "--dra and the kubelet's --kubeconfig. If that file uses exec, or the kubelet reaches "
            "the API server only through HTTPS_PROXY, use the DaemonSet."
        )
    return Step("dra", text, ("nodeplugin doctor --cdi",))


def _systemd_step(plan: Plan, target: Target) -> Step:
    text = "Keep host daemons on the system CPUs."
    place = f"{remedies.MANAGER_DIR}/{DROP_IN}"
    by_affinity = (
        f"On cgroup v1 that takes {files.SYSTEMD} as {place} and a reboot, and is safe only with "
        f"{remedies.FIXED_RUNTIMES}: older ones hand the mask on to containers."
    )
    if target.cgroup_version != 1:
        command = remedies.confine_daemons(plan.system, target.host_units)
        return Step(
            "systemd", text if target.cgroup_version else f"{text} {by_affinity}", (command,)
        )
    if target.resets_affinity:
        install = f"install -D -m 644 {files.SYSTEMD} {place}"
        return Step("systemd", f"{text} {by_affinity}", (install,))
    state = "unknown" if target.resets_affinity is None else "older"
    reason = (
        f"the version of this node's runc or crun is {state}. Until you have one of those and "
        "install the file, host daemons can run on the pools"
    )
    return _without_command("systemd", f"{text} {by_affinity}", reason)


def _interrupts_step(plan: Plan) -> Step:
    installs = (f"install -D -m 644 {name} {place}" for place, name in files.IRQBALANCE.items())
    return Step(
        "interrupts",
        "Keep irqbalance, if there is one, on the system CPUs, and move interrupts there. To make "
        f"it last, boot with irqaffinity={plan.system}.",
        (*installs, remedies.RESTART_IRQBALANCE, remedies.move_interrupts(plan.system)),
    )


def _daemon_step(target: Target) -> Step:
    text = (
        "Start the daemon under systemd; if the node lacks the unit, run a clone's "
        f"systemd/install in place of the last line. For a DaemonSet, give {files.VALUES} to "
        "helm install instead."
    )
    if target.root != KUBELET_DIR:
        text += f" Under systemd, put --kubelet-dir={target.root} in the unit's NODEPLUGIN_FLAGS."
    if not target.distribution:
        text += f" On OpenShift, {files.PROFILE} takes the place of the steps above."
    install = f"install -D -m 644 {files.CONFIG} {remedies.CONFIG_PATH}"
    return Step("daemon", text, (install, "systemctl enable --now nodeplugin"))


def _low_latency_steps(plan: Plan, target: Target) -> list[Step]:
    place = f"/etc/systemd/system/nodeplugin.service.d/{DROP_IN}"
    tuning = Step(
        "tuning",
        "Let the daemon's unit tune. A DaemonSet does not need this.",
        (f"install -D -m 644 {low_latency.DROP_IN} {place}",),
    )
    return [
        *([] if target.needs_chart else [tuning]),
        Step(
            "reboot",
            f"Give the kernel {low_latency.arguments(plan, target.no_balancing)}, which "
            f"{low_latency.KERNEL} holds too: with grubby --update-kernel=ALL --args, or in "
            "GRUB_CMDLINE_LINUX of /etc/default/grub and then update-grub. Then reboot.",
            ("systemctl reboot",),
        ),
    ]


def _kubelet_step(target: Target) -> Step:
    how, commands = _reserving(target)
    text = f"Reserve the CPUs in the kubelet. {how}".rstrip()
    if target.flags:
        text += f" Remove {' and '.join(target.flags)}, as flags beat files."
    if target.is_on("eks"):
        return _without_command("kubelet", text, "EKS makes the kubelet's config from that data")
    return Step("kubelet", text, (*commands, remedies.reset_kubelet(target.service, target.root)))


def _reserving(target: Target) -> tuple[str, list[str]]:
    file, distribution = next(iter(target.own_files), None), target.distribution
    if target.is_on("eks"):
        return f"Add {file} to the node group's user data, and replace its nodes.", []
    if target.is_on("k0s"):
        return (
            f"Add the worker profile of {file} to the controllers' config, and --profile="
            f"{K0S_PROFILE} to the unit {target.service}.",
            ["systemctl daemon-reload"],
        )
    if target.is_on("microk8s"):
        return "", [f"grep '^--' {file} >>/var/snap/microk8s/current/args/kubelet"]
    if file and distribution:
        place = f"/etc/rancher/{distribution.name}/config.yaml.d/90-nodeplugin.yaml"
        return "", [f"install -D -m 644 {file} {place}"]
    place = shlex.quote(f"{target.drop_in_dir or DROP_IN_DIR}/{DROP_IN}")
    where = " in KUBELET_EXTRA_ARGS" if target.is_on("kubeadm") else ""
    first = (
        f"First give it the flag --config-dir={DROP_IN_DIR}{where} (1.30 and later), or copy the "
        f"keys of {files.KUBELET} into its config file."
    )
    return "" if target.drop_in_dir else first, [f"install -D -m 644 {files.KUBELET} {place}"]


def notes(plan: Plan, target: Target) -> list[str]:
    found = [remedies.BORROW] if target.could_borrow and not target.low_latency else []
    if target.version is None:
        found.append(
            f"The kubelet's version is unknown, so {files.KUBELET} is for 1.33 or later. An older "
            "one would not start with it: give --kubelet-version."
        )
    elif target.version < STRICT_SINCE:
        found.append(
            f"Kubelets before 1.32 have no {STRICT_OPTION}, so ordinary pods can run on the pools."
        )
    if target.dra and target.version and not target.can_have_dra:
        found.append("Claims need Kubernetes 1.34 or later; until then, use tickets.")
    if tickless := plan.reserved & plan.machine.nohz_full:
        found.append(f"Take CPU {tickless} out of nohz_full: it slows CPUs that switch tasks.")
    if target.reserved_cgroups:
        found.append(
            f"The plan blanks {' and '.join(target.reserved_cgroups)}, as the kubelet does not "
            "start with reservedSystemCPUs beside that. What it reserves is then not enforced."
        )
    if target.distribution and not target.is_on("kubeadm"):
        found.append(f"{target.distribution.nri}.")
    if target.mixed_cpus:
        found.append(
            f"{files.PROFILE} needs OpenShift's feature gate MixedCPUsAllocation. Without it, the "
            "nodes reboot and the pool is not reserved."
        )
    elif target.is_on("openshift"):
        found.append("OpenShift's daemons can run on the pool; --mixed-cpus keeps them off it.")
    if plan.exclusive.overlaps(BOOT_CPU):
        found.append(
            "Pods can be given CPU 0, which is the boot CPU and is never tickless, whatever "
            "nohz_full or a profile's isolated set says."
        )
    if target.low_latency:
        found += low_latency.notes(plan, target.no_balancing)
    if plan.request.split != "machine":
        domains = plan.machine.domains[plan.request.split]
        if full := [name for name, cpus in domains.items() if not cpus & plan.exclusive]:
            found.append(f"No core is left for pods in {', '.join(full)}.")
    return found
