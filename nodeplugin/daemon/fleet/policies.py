"""Keeps the policy that selects this node in a file, from which it is read as any config is.

A restart or a reboot therefore needs no API server. A daemon on standby keeps the file too.
"""

import asyncio
import contextlib
from functools import partial
from pathlib import Path
from typing import NoReturn

import msgspec

from nodeplugin import names
from nodeplugin.apiserver import fleet, trust
from nodeplugin.apiserver.objects import Named, only_named
from nodeplugin.daemon.background import Workers, wait_for_event
from nodeplugin.daemon.fleet.api import Api
from nodeplugin.daemon.reload import Reloader
from nodeplugin.daemon.state.changes import Changes, ReportChanged
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.host.files import read_file, replace_file
from nodeplugin.text import some

RETRY_SECONDS = 5.0
DISK_SECONDS = 10.0


class Policies:
    def __init__(
        self,
        file: Path,
        api: Api,
        reloader: Reloader,
        pools: Pools,
        readiness: Readiness,
        problems: Problems,
        changes: Changes,
    ) -> None:
        self._file, self._api, self._reloader, self._readiness = file, api, reloader, readiness
        self._pools, self._problems, self._changes = pools, problems, changes
        self._policies: list[fleet.SharedCpuPolicy] | None = None
        self._labels: dict[str, str] | None = None
        self._news, self._disk = asyncio.Event(), Workers(1, DISK_SECONDS)
        self.offered = ""  # NAME/GENERATION of the last policy handed to the reloader
        self.offered_revision = ""
        self.winners: set[str] | None = None  # the names of those that win here, once known
        self.fault: tuple[str, str] | None = None  # a reason and a message, if none can be offered

    async def run(self) -> NoReturn:
        api = self._api
        own_node = only_named("/api/v1/nodes", api.node)
        async with asyncio.TaskGroup() as group:
            group.create_task(api.follow("read the node's labels", own_node, Named, self._see_node))
            group.create_task(
                api.follow(
                    "read policies",
                    fleet.POLICIES,
                    fleet.SharedCpuPolicy,
                    self._see_policies,
                )
            )
            while True:
                unsaved = self.fault and self.fault[0] == "NotSaved"
                await wait_for_event(self._news, RETRY_SECONDS if unsaved else None)
                if self._policies is not None and self._labels is not None:
                    winners = fleet.winners(self._policies, self._labels)
                    self.fault = await self._choose(winners)
                    self.winners = {each.metadata.name for each in winners}
                    self._problems.set("policy", self.fault and self.fault[1])
                    self._changes.publish(ReportChanged())

    def _see_node(self, nodes: dict[str, Named]) -> None:
        if (node := nodes.get(self._api.node)) and node.metadata.labels != self._labels:
            self._labels = node.metadata.labels
            self._news.set()

    def _see_policies(self, policies: dict[str, fleet.SharedCpuPolicy]) -> None:
        if (listed := [policies[name] for name in sorted(policies)]) != self._policies:
            self._policies = listed
            self._news.set()

    async def _choose(self, winners: list[fleet.SharedCpuPolicy]) -> tuple[str, str] | None:
        stays = "; the last good config stays in force" * self._pools.configured.has_pools
        if not winners:
            return "NoPolicy", f"no SharedCpuPolicy selects this node{stays}"
        if len(winners) > 1:
            tied, priority = some(each.metadata.name for each in winners), winners[0].spec.priority
            return "Tie", f"policies {tied} tie with priority {priority}, so raise one{stays}"
        [policy] = winners
        try:
            await self._disk.run(partial(self._save, policy))
        except OSError as error:
            return "NotSaved", f"cannot write {self._file} ({error.strerror}); trying again"
        if self._readiness.link != "standby":  # a daemon on standby reads the file by itself
            await self._reloader.reload()
        self.offered = f"{policy.metadata.name}/{policy.metadata.generation}"
        self.offered_revision = trust.revision(policy)
        return None

    def _save(self, policy: fleet.SharedCpuPolicy) -> None:
        metadata = {"name": policy.metadata.name, "generation": policy.metadata.generation}
        head = {"apiVersion": names.FLEET_API, "kind": names.POLICY_KIND, "metadata": metadata}
        data = msgspec.json.encode(head | {"spec": policy.spec})
        with contextlib.suppress(OSError):
            if read_file(self._file) == data:
                return
        self._file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(self._file.parent, self._file.name, data, sync=True)
