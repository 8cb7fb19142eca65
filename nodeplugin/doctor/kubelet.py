"""Checks that the kubelet can start, and that it keeps the pools' CPUs from other pods."""

from collections.abc import Iterable, Iterator, Sequence

from nodeplugin import remedies
from nodeplugin.config.kubelet.keys import (
    ALPHA_OPTIONS_GATE,
    OPTIONS,
    POLICY,
    RESERVED,
    STRICT_OPTION,
    STRICT_SINCE,
    STRICT_UNGATED_SINCE,
)
from nodeplugin.config.kubelet.settings import KubeletFault, KubeletSettings
from nodeplugin.config.node_facts import CpuManagerState
from nodeplugin.cpuset import CpuSet
from nodeplugin.doctor.facts import KubeletFacts, NodeFacts
from nodeplugin.doctor.layout import layout_of
from nodeplugin.finding import CannotCheckError, Finding, known
from nodeplugin.text import dotted, first_faults, plural, quote, some

_THEN_RESET = "drain the node and restart the kubelet without its saved state"


def kubelet_of(facts: NodeFacts) -> KubeletFacts:
    if facts.kubelet_fault and not facts.kubelet:
        raise CannotCheckError("the kubelet's config is unreadable")
    return known(facts.kubelet, "found no kubelet; give --kubelet-dir or --kubelet-config")


def settings_with(facts: NodeFacts, *keys: str) -> KubeletSettings:
    """Return the kubelet's settings, or raise CannotCheckError if any of `keys` is unknown.

    An unknown key holds a default, and no finding may rest on that.
    """
    return _knowing(kubelet_of(facts).settings, keys)


def _knowing(settings: KubeletSettings, keys: Iterable[str]) -> KubeletSettings:
    for key in keys:
        if why := settings.unknown.get(key):
            raise CannotCheckError(f"the kubelet's {key} is unknown, as {why}")
    return settings


def _reset(kubelet: KubeletFacts) -> str:
    return remedies.reset_kubelet(kubelet.service, kubelet.root)


def policy(facts: NodeFacts) -> Iterator[Finding]:
    if facts.kubelet_fault:
        fix = "run this as root, or mend the file before the kubelet's next start"
        yield Finding("kubelet-config-unreadable", "error", facts.kubelet_fault, fix)
    if facts.kubelet_stopped:
        service = facts.kubelet.service if facts.kubelet else "kubelet"
        yield Finding(
            "kubelet-stopped",
            "error",
            "found no running kubelet",
            "check --kubelet-dir; or clear any other error here, then start it and read its log",
            f"systemctl start {service}; journalctl -eu {service}",
        )
    if facts.kubelet is None and (facts.kubelet_fault or facts.kubelet_stopped):
        return
    kubelet = kubelet_of(facts)
    yield from _start_faults((kubelet.next_start or kubelet.settings).faults)
    if settings_with(facts, POLICY).policy != "static":
        yield Finding(
            "cpu-manager-policy",
            "error",
            f"the CPU manager policy is {quote(kubelet.settings.policy)}, so no container gets "
            "exclusive CPUs and every mixed one is refused",
            f"set cpuManagerPolicy: static in {kubelet.settings.where('cpuManagerPolicy')}, "
            f"then {_THEN_RESET}",
            _reset(kubelet),
        )
    if kubelet.edited:
        yield Finding(
            "kubelet-config-not-loaded",
            "warning",
            f"{some(kubelet.edited)} changed after the kubelet started, so it may run on other "
            "settings than those checked here",
            "restart the kubelet, while the daemon is up",
            f"systemctl restart {kubelet.service}",
        )


def _start_faults(faults: Sequence[KubeletFault]) -> Iterator[Finding]:
    """Report the first few faults. A count of the rest comes last, with no fix of its own."""
    lines = first_faults(f"{fault.origin}: {fault.cause}" for fault in faults)
    fixes = [fault.fix for fault in faults[: len(lines)]]
    if len(faults) > len(lines):
        fixes[-1] = None
    for line, fix in zip(lines, fixes, strict=True):
        message = f"the kubelet will not start with {line}"
        yield Finding("kubelet-config-invalid", "error", message, fix or "correct it")


def reservation(facts: NodeFacts) -> Iterator[Finding]:
    kubelet, layout = kubelet_of(facts), layout_of(facts)
    settings = kubelet.settings
    wanted = settings.reserved | layout.cpus | layout.config.reserved_cpus
    fix = (
        f'set reservedSystemCPUs: "{wanted}" in {settings.where("reservedSystemCPUs")}, '
        + "".join(
            f'{key}: "" as it cannot be set beside that, ' for key in settings.reserved_cgroups
        )
        + f"then {_THEN_RESET}"
    )
    count = settings.reserved_count
    if count and RESERVED in settings.unknown and count < len(layout.cpus):
        message = (
            f"kubeReserved and systemReserved reserve {plural(count, 'CPU')}, too few for pool "
            f"CPUs {layout.cpus}, so some of those can be given to one pod"
        )
        yield Finding("pool-not-reserved", "error", message, fix, _reset(kubelet))
        return
    _knowing(settings, [RESERVED])
    outside = f"outside the kubelet's reservedSystemCPUs {quote(settings.reserved)}"
    if count:
        outside = f"outside CPUs {settings.reserved}, which the kubelet has reserved by amount"
    if loose := layout.cpus - settings.reserved:
        message = f"pool CPU {loose} is {outside}, so it can be given to one pod"
        yield Finding("pool-not-reserved", "error", message, fix, _reset(kubelet))
    elif loose := layout.config.reserved_cpus - settings.reserved:
        message = f"system CPU {loose} is {outside}, so a pod's poller can land among host daemons"
        command: str | None = _reset(kubelet)
        if layout.config.borrows:
            fix, command = "remove reservedCpus, as pools that borrow need none", None
        yield Finding("system-not-reserved", "warning", message, fix, command)


def ordinary_pods(facts: NodeFacts) -> Iterator[Finding]:
    kubelet, pool = kubelet_of(facts), layout_of(facts).cpus
    settings, state = kubelet.settings, kubelet.state
    if state and state.policy == "static":
        open_cpus = pool & state.default
    else:
        settings_with(facts, POLICY, *((RESERVED, OPTIONS) if settings.policy == "static" else ()))
        closed = settings.policy == "static" and (settings.strict or kubelet.partitioned)
        open_cpus = pool - settings.reserved if closed else pool
    if not open_cpus:
        return
    fix = (
        f'set cpuManagerPolicyOptions: {{{STRICT_OPTION}: "true"}} in '
        f"{settings.where('cpuManagerPolicyOptions')}"
    )
    if settings.strict:
        fix = f"keep the pool inside reservedSystemCPUs, where {STRICT_OPTION} protects it"
    elif kubelet.version and kubelet.version < STRICT_SINCE:
        fix = f"upgrade kubelet {dotted(kubelet.version)} to 1.33 or later, {fix}"
    elif kubelet.version and kubelet.version < STRICT_UNGATED_SINCE:
        fix += f", with featureGates: {{{ALPHA_OPTIONS_GATE}: true}}"
    yield Finding(
        "pods-on-pool",
        "warning",
        f"ordinary pods can run on pool CPU {open_cpus}",
        f"{fix}, then {_THEN_RESET}",
        _reset(kubelet),
    )


def saved_state(facts: NodeFacts) -> Iterator[Finding]:
    kubelet = kubelet_of(facts)
    if kubelet.state is None:
        raise CannotCheckError(f"cannot read {kubelet.root}/cpu_manager_state")
    if why := _disagreement(kubelet, kubelet.state, facts.online):
        yield Finding(
            "stale-cpu-manager-state",
            "error",
            f"{kubelet.root}/cpu_manager_state {why}; the kubelet will not start with it",
            _THEN_RESET,
            _reset(kubelet),
        )


def _disagreement(kubelet: KubeletFacts, state: CpuManagerState, online: CpuSet) -> str | None:
    """Say why the kubelet would refuse its saved state as it starts, or return None."""
    if state.damaged:
        return "is damaged"
    settings = _knowing(kubelet.next_start or kubelet.settings, [POLICY])
    if state.policy != settings.policy:
        return f"is for policy {quote(state.policy)}, not {quote(settings.policy)}"
    if state.policy != "static" or not state.default | state.assigned:
        return None
    withheld = _knowing(settings, [OPTIONS]).strict or kubelet.partitioned
    covered = state.default | state.assigned
    if settings.reserved_count:
        size = len(online) - settings.reserved_count * withheld
        fits = covered <= online and len(covered) == size
        return None if fits else f"covers CPUs {covered}, but the kubelet now has {size} for pods"
    if taken := _knowing(settings, [RESERVED]).reserved & state.assigned:
        return f"gives reserved CPU {taken} to a container"
    if withheld and (inside := settings.reserved & state.default):
        return f"lets pods run on CPU {inside}, which is now strictly reserved"
    if covered != (expected := online - settings.reserved if withheld else online):
        return f"covers CPUs {covered}, but the kubelet now has {expected} for pods"
    return None
