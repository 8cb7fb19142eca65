"""Runs every check of `doctor`, in the order in which their findings should be fixed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from nodeplugin import remedies
from nodeplugin.config.kubelet.settings import can_borrow
from nodeplugin.doctor import kubelet, layout, low_latency, platform
from nodeplugin.doctor.facts import NodeFacts
from nodeplugin.finding import CannotCheckError, Finding

_CHECKS: Mapping[str, Callable[[NodeFacts], Iterator[Finding]]] = {
    "nri": platform.nri,
    "cri": platform.cri,
    "containerd": platform.old_containerd,
    "cdi": platform.cdi,
    "cgroups": platform.cgroups,
    "cgroup-driver": platform.cgroup_driver,
    "kernel": platform.kernel,
    "kubelet": kubelet.policy,
    "reservation": kubelet.reservation,
    "cpu-manager-state": kubelet.saved_state,
    "pools": layout.shape,
    "pods-reach-pools": layout.reach,
    "numa": layout.numa,
    "ordinary-pods": kubelet.ordinary_pods,
    "host-daemons": layout.host_daemons,
    "inherited-affinity": platform.inherited_affinity,
    "irqbalance": layout.irqbalance,
    "interrupts": layout.interrupts,
    "nohz-full": layout.tickless,
    "kernel-arguments": low_latency.kernel,
    "whole-cores": low_latency.whole_cores,
    "knobs": low_latency.knobs,
    "daemon": platform.daemon,
}


@dataclass(frozen=True, slots=True)
class Diagnosis:
    findings: list[Finding]
    passed: list[str]
    skipped: dict[str, str]  # each check, with why it could not be made
    notes: list[str]


def diagnose(facts: NodeFacts) -> Diagnosis:
    result = Diagnosis([], [], {}, [])
    containerd = (
        facts.runtime.version if facts.runtime and facts.runtime.name == "containerd" else None
    )
    config = facts.layout.config if facts.layout else None
    reserves = not (config and config.borrows)  # anyone may run on borrowed CPUs
    optional = {
        "reservation": reserves or (config and config.reserved_cpus),
        "ordinary-pods": reserves,
        "host-daemons": reserves,
        "containerd": containerd and containerd < (2,),
        "irqbalance": facts.irqbalance,
        "cri": facts.cri_socket,
        "pods-reach-pools": reserves and facts.cgroups and facts.cgroups.pod_limits,
        "inherited-affinity": facts.runtime_affinity,
        "cdi": facts.needs_cdi or facts.daemon.cdi_fault,
        "kernel-arguments": facts.low_latency,
        "whole-cores": facts.low_latency,
        "knobs": facts.low_latency or facts.daemon.missing_knobs,
    }
    for name, check in _CHECKS.items():
        if not optional.get(name, True):
            continue
        before = len(result.findings)
        try:
            for finding in check(facts):  # what it found before it gave up still counts
                result.findings.append(finding)
        except CannotCheckError as why:
            result.skipped[name] = str(why)
            continue
        if len(result.findings) == before:
            result.passed.append(name)
    result.findings.sort(key=lambda finding: finding.severity != "error")
    unprepared = any(finding.code == "pool-not-reserved" for finding in result.findings)
    settings = facts.kubelet.settings if facts.kubelet else None
    if (unprepared or not facts.layout) and settings and can_borrow(settings, facts.kernel):
        result.notes.append(remedies.BORROW)
    return result
