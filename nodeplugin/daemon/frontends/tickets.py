"""What the kubelet is offered: a device plugin for each resource name, and one for budgets."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS
from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.node import Node
from nodeplugin.kubelet.device_plugin import DevicePlugin
from nodeplugin.kubelet.registration import Registration
from nodeplugin.placement.decide import BUDGET_PER_CPU
from nodeplugin.pools import Layout
from nodeplugin.store.run_dir import Offer

log = logging.getLogger(__name__)

# Where this file exists, OpenShift's kubelet publishes its resource name itself.
OPENSHIFT_MARKER = Path("/etc/kubernetes/openshift-workload-mixed-cpus")


class Offers:
    def __init__(
        self, node: Node, earlier: Offer | None, on_registered: Callable[[], None]
    ) -> None:
        """`earlier` is what a daemon before us offered in this boot."""
        self._node, self._offer, self._on_registered = node, earlier, on_registered
        self._plugins: dict[str, DevicePlugin] = {}
        self._offered_for: Layout | None = None
        self._changed = node.watch()

    async def run(self) -> NoReturn:
        node = self._node
        async with asyncio.TaskGroup() as registrations:
            while True:
                # A name dropped from the config stays until a restart: running pods hold it.
                for resource in (*node.configured.config.resources, names.BUDGET_RESOURCE):
                    if resource not in self._plugins and not _published_by_kubelet(resource):
                        registrations.create_task(self._add(resource).run())
                if self._offer or (node.kubelet_asked and not node.why_closed()):
                    self._update()
                await wait_for_event(self._changed, None)

    def _add(self, resource: str) -> Registration:
        node = self._node
        if resource == names.BUDGET_RESOURCE:
            directory_for = node.run_dir.budget_directory
            plugin = DevicePlugin(resource, names.BUDGET_MOUNT, directory_for, self._why_wait, True)
        else:
            directory_for = partial(node.run_dir.ticket_directory, resource)
            plugin = DevicePlugin(resource, names.TICKET_MOUNT, directory_for, self._why_wait)
        self._plugins[resource] = plugin
        node.registered[resource] = False
        return Registration(plugin, node.settings.device_plugin_dir, self._registration_changed)

    def _why_wait(self) -> str | None:
        return self._node.why_closed() or self._node.run_dir.why_unwritable()

    def _registration_changed(self, resource: str, why_not: str | None) -> None:
        node = self._node
        node.registered[resource] = why_not is None
        problem = why_not and f"{resource} is not registered: {why_not}; trying again"
        node.problems.set("kubelet", problem, resource)
        if why_not is None:
            node.counters.registrations[resource] += 1
            log.info("registered %s with the kubelet", resource)
            self._on_registered()

    def _update(self) -> None:
        node = self._node
        layout = node.configured
        if layout is self._offered_for:
            return
        self._offered_for = layout
        before = self._offer or Offer(1, 0, NO_CPUS)
        # Tickets never become fewer within a boot: the kubelet kills a pod whose ticket is gone.
        self._offer = Offer(1, max(before.tickets, layout.tickets), before.cpus | layout.named_cpus)
        if self._offer != before:
            try:
                node.run_dir.save_offer(self._offer)
            except OSError as error:
                log.warning("cannot note the offer in %s: %s", node.run_dir.path, error.strerror)
        budget = BUDGET_PER_CPU * len(layout.cpus)
        for resource, plugin in self._plugins.items():
            plugin.offer(budget if resource == names.BUDGET_RESOURCE else self._offer.tickets)
        node.offered = True
        log.info("offering %d tickets and a budget of %d", self._offer.tickets, budget)


def _published_by_kubelet(resource: str) -> bool:
    return resource == names.OPENSHIFT_RESOURCE and OPENSHIFT_MARKER.exists()
