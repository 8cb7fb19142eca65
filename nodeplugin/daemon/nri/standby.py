"""The NRI hooks of a daemon that stands by, which means that another daemon holds the lock.

In an upgrade the new daemon starts beside the old one and connects to the runtime at once, so that
no creation goes unheard when the old one stops. The runtime calls the older plugin first. A standby
therefore changes nothing, and only keeps the runtime's list of containers current. That list takes
the place of a Synchronize when it takes over.

If a container asks for a pool and the other daemon has not placed it, the standby waits briefly for
the lock, and otherwise refuses the creation.
"""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Any, NoReturn

from google.protobuf.message import Message

from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.granting.validate import cpus_or_none
from nodeplugin.daemon.nri.hooks import Hooks
from nodeplugin.daemon.settings import Settings
from nodeplugin.errors import OperationError
from nodeplugin.nri.connection import stay_connected
from nodeplugin.nri.plugin import Reply
from nodeplugin.store.run_dir import RunDir
from nodeplugin.stubs import nri_pb2 as nri

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.005
WAIT_SECONDS = 1.0  # under the runtime's limit


class Standby:
    def __init__(self, hooks: Hooks, run_dir: RunDir) -> None:
        self._hooks, self._run_dir = hooks, run_dir
        self._pods: dict[str, nri.Pod] = {}
        self._containers: dict[str, nri.Container] = {}
        self._synchronised = False
        self.has_taken_over = False
        self.reconnect = asyncio.Event()

    def take_over(self) -> None:
        self.has_taken_over = True
        state = nri.SynchronizeRequest(
            pods=self._pods.values(), containers=self._containers.values()
        )
        self._pods, self._containers = {}, {}
        try:
            if self._synchronised:
                self._hooks.synchronize(state)  # no reply can carry its updates, so repairs do
        except Exception:
            log.exception("failed to take over the runtime's list; reconnecting to start afresh")
            self.reconnect.set()
            return
        if self._hooks.readiness.hears_runtime:
            self._hooks.ready()

    def configure(self, runtime: str, version: str) -> None:
        self._hooks.configure(runtime, version)

    def synchronize(self, state: nri.SynchronizeRequest) -> list[nri.Update]:
        self._pods = {pod.id: pod for pod in state.pods}
        self._containers = {container.id: container for container in state.containers}
        self._synchronised = True
        return []

    def ready(self) -> None:
        log.info("standing by, and connected to %s %s", *self._hooks.readiness.runtime)
        self._hooks.readiness.set_hearing(True)

    def disconnected(self, reason: str) -> None:
        self._synchronised = False
        self._hooks.readiness.set_hearing(False)

    def answered(self, method: str, seconds: float) -> None:
        self._hooks.answered(method, seconds)

    def create_container(self, pod: nri.Pod, container: nri.Container) -> Reply:
        self._note(pod, container, nri.Container.CREATED)
        if not self._hooks.prove(container) or self._hooks.is_left_to_crio(pod, container):
            return None
        return None if self._is_placed(container) else self._wait_for_lock(pod, container)

    def _is_placed(self, container: nri.Container) -> bool:
        grant = self._run_dir.peek_grant(container.id)
        return bool(grant and grant.cpuset == cpus_or_none(container.linux.resources.cpu.cpus))

    async def _wait_for_lock(self, pod: nri.Pod, container: nri.Container) -> Message:
        """Wait for the lock and place the container, unless the other daemon records it first.

        A daemon of release 0.1.0 writes that record just after its answer.
        """
        deadline = asyncio.get_running_loop().time() + WAIT_SECONDS
        while not self.has_taken_over:
            if self._is_placed(container):
                return nri.CreateReply()
            if asyncio.get_running_loop().time() > deadline:
                self.reconnect.set()  # we may be first in line, and this puts us last
                raise OperationError(
                    "the daemon that holds the lock has not placed it; the kubelet will try again"
                )
            await asyncio.sleep(LOOK_SECONDS)
        reply = self._hooks.create_container(pod, container)
        return await reply if isinstance(reply, Awaitable) else reply or nri.CreateReply()

    def update_container(self, event: nri.Event) -> list[nri.Update]:
        return []

    def run_pod_sandbox(self, pod: nri.Pod) -> None:
        self._pods[pod.id] = pod

    def stop_pod_sandbox(self, pod: nri.Pod) -> None:
        self._pods.pop(pod.id, None)
        self._containers = {k: c for k, c in self._containers.items() if c.pod_sandbox_id != pod.id}

    def start_container(self, pod: nri.Pod, container: nri.Container) -> None:
        if container.id not in self._containers:
            self._note(pod, container, nri.Container.CREATED)

    def post_start_container(self, pod: nri.Pod, container: nri.Container) -> None:
        if container.id in self._containers:  # containerd can report it after the stop
            self._note(pod, container, nri.Container.RUNNING)

    def post_update_container(self, pod: nri.Pod, container: nri.Container) -> None:
        if known := self._containers.get(container.id):
            self._note(pod, container, known.state)

    def stop_container(self, pod: nri.Pod, container: nri.Container) -> None:
        self._containers.pop(container.id, None)

    def _note(self, pod: nri.Pod, container: nri.Container, state: nri.Container.State) -> None:
        container.state = state
        self._pods[pod.id], self._containers[container.id] = pod, container


class Switch:
    """The connection's handler. It is `Standby` until we take over, and `Hooks` from then on."""

    def __init__(self, standby: Standby, hooks: Hooks) -> None:
        self._standby, self._hooks = standby, hooks

    def __getattr__(self, method: str) -> Any:
        if not self._standby.has_taken_over:
            return getattr(self._standby, method)
        setattr(self, method, found := getattr(self._hooks, method))  # no detour the next time
        return found


async def serve_runtime(settings: Settings, standby: Standby, hooks: Hooks) -> NoReturn:
    plugin = settings.nri_socket, settings.plugin_name, settings.plugin_index
    handler = Switch(standby, hooks)
    while True:
        async with asyncio.TaskGroup() as group:
            connection = group.create_task(stay_connected(*plugin, handler))
            await wait_for_event(standby.reconnect, None)
            await asyncio.sleep(LOOK_SECONDS)  # the refusal goes out first
            connection.cancel()
        handler.disconnected("connecting to the runtime again")
