"""Asks each service whether a stage has had its effect. If not, OperationError is raised."""

import time
from pathlib import Path

from nodeplugin import names
from nodeplugin.cpuset import CpuSet
from nodeplugin.discovery.irqbalance import find_irqbalance
from nodeplugin.discovery.runtime import find_runtime
from nodeplugin.errors import OperationError
from nodeplugin.host.procfs import PROCFS
from nodeplugin.kubelet.sockets import listens
from nodeplugin.setup.node import LocalNode, show
from nodeplugin.text import quote, some

_IRQBALANCE_START_SECONDS = 10.0
_POLL_SECONDS = 0.5


def runtime(name: str, cri_socket: Path | None, needs_cdi: bool) -> None:
    now = find_runtime(PROCFS, cri_socket)
    if not listens(Path(names.NRI_SOCKET)):
        nri = now.nri if now else None
        why = f", as {nri.switch.source} switches NRI off" if nri and not nri.is_on else ""
        raise OperationError(f"{name} still does not listen on {names.NRI_SOCKET}{why}")
    if needs_cdi and not (now and now.cdi):
        raise OperationError(f"{name} does not report CDI as on; see containerd config dump")


def irqbalance_fault(banned: CpuSet) -> str | None:
    """Say how the running irqbalance is known to leave some of `banned` open, or return None."""
    found = find_irqbalance(PROCFS)
    if found and found.ban is not None and (unbanned := banned - found.ban):
        fault = f"irqbalance can still move interrupts to CPU {unbanned}"
    elif found and found.ban is None and found.overriding:
        fault = "irqbalance does not get the plan's ban"
    else:
        return None
    if found.overriding:
        return f"{fault}; remove what overrides the ban from {some(found.overriding)}"
    return f"{fault}; see what sets its ban in systemctl cat irqbalance"


def irqbalance(banned: CpuSet) -> None:
    """Check the ban. One that cannot be asked for is left to `doctor`, which says so."""
    deadline = time.monotonic() + _IRQBALANCE_START_SECONDS
    while show("irqbalance", "ActiveState")["ActiveState"] in ("active", "activating"):
        found = find_irqbalance(PROCFS)
        if (found and found.ban is not None) or time.monotonic() > deadline:
            break
        time.sleep(_POLL_SECONDS)
    if fault := irqbalance_fault(banned):
        raise OperationError(fault)


def kubelet(node: LocalNode, exclusive: CpuSet) -> None:
    if (offered := node.allocatable()) != exclusive:
        raise OperationError(
            f"the kubelet hands out CPUs {quote(offered)}, not {quote(exclusive)}; does a later "
            "drop-in set them?"
        )
