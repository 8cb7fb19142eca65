"""Everything the daemon knows about the node, shared by its parts."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import structs

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.state.containers import Grants
from nodeplugin.daemon.state.memory import Memory
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.daemon.state.refusals import Refusals
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.host.config_file import ConfigSource
from nodeplugin.placement.decide import Choice
from nodeplugin.placement.grant import Grant, Request
from nodeplugin.pools import Layout
from nodeplugin.store.run_dir import RunDir
from nodeplugin.store.state_dir import StateDir

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Settings:
    source: ConfigSource
    cgroup_root: Path
    device_plugin_dir: Path
    nri_socket: Path
    cri_socket: Path | None
    run_dir: Path
    state_dir: Path
    plugin_name: str
    plugin_index: str
    metrics_address: tuple[str, int] | None
    avoid_pools: bool


@dataclass(slots=True)
class Counters:
    """Totals since the start. Every key is a fixed word or a configured resource name."""

    connections: int = 0
    registrations: Counter[str] = field(default_factory=Counter)
    grants: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)
    repairs: Counter[str] = field(default_factory=Counter)
    moves: Counter[str] = field(default_factory=Counter)
    reloads: Counter[str] = field(default_factory=Counter)
    on_nri_call: Callable[[str, float], None] | None = None  # takes the method and its seconds


class Runtime(NamedTuple):
    name: str = ""
    version: str = ""


class Holder(NamedTuple):
    """Any container with exclusive CPUs, mixed or not."""

    container_id: str
    name: str
    cpus: CpuSet


class Node:
    def __init__(self, settings: Settings, layout: Layout, run_dir: RunDir) -> None:
        self.settings, self.run_dir = settings, run_dir
        self.cgroups = Cgroups(settings.cgroup_root)
        self.problems, self.counters, self.refusals = Problems(), Counters(), Refusals()
        self.memory = Memory(StateDir(settings.state_dir), self.problems)
        self.grants = Grants(run_dir, self.problems, self.changed)
        self.ledger = self.grants.ledger
        self.configured = layout
        self.layout = layout  # without the CPUs that are offline or held exclusively
        self.online = layout.machine.online
        self.runtime = Runtime()
        # "up" once NRI has synchronised; "lost" from the first failed try or hang-up until then.
        self.link: Literal["dialling", "up", "lost"] = "dialling"
        self.link_lost = asyncio.Event()
        self.registered: dict[str, bool] = {}
        self.offered = False
        self.kubelet_asked = False
        self.kubelet_cpus: CpuSet | None = None  # what it can hand out, if it has said
        self.moving: set[str] = set()  # ids of the containers in a move that is under way
        self.left_to_crio: dict[str, Grant] = {}
        self._holders: dict[tuple[str, str], Holder] = {}  # by sandbox id and container name
        self._watchers: list[asyncio.Event] = []

    @property
    def connected(self) -> bool:
        return self.link == "up"

    def watch(self) -> asyncio.Event:
        """An event that is set whenever grants, pools or connections change."""
        self._watchers.append(asyncio.Event())
        return self._watchers[-1]

    def changed(self) -> None:
        for watcher in self._watchers:
            watcher.set()

    def why_closed(self) -> str | None:
        """Why no container can be given a pool just now."""
        if not self.connected:
            return self.problems.get("runtime") or "not yet connected to the runtime's NRI socket"
        return self.problems.get("pool_not_reserved")

    def why_unready(self) -> str | None:
        """As `why_closed`, but the kubelet must know of us too."""
        lost = (self.problems.get("kubelet", resource) for resource in self.registered)
        serving = self.offered and all(self.registered.values())
        unknown = None if serving else "not yet registered with the kubelet"
        return self.why_closed() or next(filter(None, lost), unknown)

    def choose(self, request: Request) -> Choice:
        last_pool = self.memory.last_pool(request.sticky_key)
        waited = self.refusals.waited(request)
        return Choice(self.layout, self.memory.cordoned, self.ledger, request, last_pool, waited)

    def set_pools(self, configured: Layout, online: CpuSet) -> list[Grant]:
        """Return the grants that lost a CPU."""
        self.configured, self.online = configured, online
        offline = configured.named_cpus - online
        message = f"pool CPU {offline} is offline, and left out of its pool until it returns"
        self.problems.set("cpu_offline", message if offline else None)
        return self.withdraw_unusable_cpus()

    def is_shared(self, cpus: CpuSet) -> bool:
        """Whether any of them is in a pool, or still with a container from an earlier config."""
        return cpus.overlaps(self.configured.cpus) or self.ledger.uses(cpus)

    def hold(self, sandbox_id: str, container: str, holder: Holder) -> list[Grant]:
        """Note a container's exclusive CPUs, and return the grants that lost one to it."""
        before = self._holders.get((sandbox_id, container))
        self._holders[sandbox_id, container] = holder
        if before:
            self.problems.set("pool_cpu_taken", None, before.container_id)
        touched = holder.cpus | before.cpus if before else holder.cpus
        return self.withdraw_unusable_cpus() if self.is_shared(touched) else []

    def let_go(self, gone: Callable[[str, Holder], bool]) -> None:
        """`gone` takes a sandbox id and a holder."""
        for key in [key for key, holder in self._holders.items() if gone(key[0], holder)]:
            holder = self._holders.pop(key)
            self.problems.set("pool_cpu_taken", None, holder.container_id)
            if holder.cpus & self.configured.cpus:
                self.withdraw_unusable_cpus()

    def withdraw_unusable_cpus(self) -> list[Grant]:
        """Take offline and exclusively held CPUs out of the pools and of every grant."""
        shared = self.configured.cpus | self.ledger.shared_cpus_in_use()
        unusable = shared - self.online
        for holder in self._holders.values():
            if taken := holder.cpus & shared:
                unusable |= taken
                message = (
                    f"{holder.name} holds shared CPU {taken} exclusively, so it has left its pool; "
                    "add it to the kubelet's reservedSystemCPUs"
                )
                self.problems.set("pool_cpu_taken", message, holder.container_id)
        self.layout = self.configured.without(unusable)
        narrowed = [self._narrow(g, unusable) for g in self.ledger if g.pool_cpus & unusable]
        self.changed()
        return narrowed

    def _narrow(self, grant: Grant, unusable: CpuSet) -> Grant:
        leaving = None if grant.leaving is None else grant.leaving - unusable
        after = structs.replace(grant, shared=grant.shared - unusable, leaving=leaving)
        log.warning("%s: gave up shared CPU %s", grant.request.name, grant.pool_cpus & unusable)
        # The CPU has to go at once, so a thread that was pinned to it alone cannot be re-pinned.
        self.grants.put(after)
        return after

    def system_cpus(self) -> CpuSet:
        """The CPUs meant for host daemons, as far as we know them."""
        reserved = self.online - self.kubelet_cpus if self.kubelet_cpus else NO_CPUS
        return (self.configured.config.reserved_cpus or reserved) - self.configured.cpus
