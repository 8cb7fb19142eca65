"""Maps NRI's calls onto the methods of a handler.

A newer runtime has a call for each event, and an older one sends most events as StateChange. The
handler sees no difference.
"""

from collections.abc import Awaitable, Callable
from typing import Protocol, TypeAlias

from google.protobuf.message import Message

from nodeplugin.nri.wire import WireError
from nodeplugin.stubs import nri_pb2 as nri

Reply: TypeAlias = Message | Awaitable[Message] | None

# Event n is bit n-1 of the mask. PostCreateContainer (5) tells us nothing that we need.
EVENTS = {
    1: "RunPodSandbox",
    2: "StopPodSandbox",
    3: "RemovePodSandbox",
    4: "CreateContainer",
    6: "StartContainer",
    7: "PostStartContainer",
    8: "UpdateContainer",
    9: "PostUpdateContainer",
    10: "StopContainer",
    11: "RemoveContainer",
}
EVENT_MASK = sum(1 << (event - 1) for event in EVENTS)
MAX_SYNCHRONIZE_BYTES = 128 * 1024 * 1024


class UnknownMethodError(Exception):
    """The runtime called a method that we lack. Our answer makes it use StateChange."""


class Handler(Protocol):
    """What a plugin does. The hooks have NRI's names.

    `stop_pod_sandbox` and `stop_container` are also called for RemovePodSandbox and
    RemoveContainer. `ready`, `disconnected` and `answered` tell of the connection itself.
    """

    def configure(self, runtime: str, version: str) -> None: ...
    def synchronize(self, state: nri.SynchronizeRequest) -> list[nri.Update]: ...
    def ready(self) -> None: ...
    def disconnected(self, reason: str) -> None: ...
    def answered(self, method: str, seconds: float) -> None: ...
    def create_container(self, pod: nri.Pod, container: nri.Container) -> Reply: ...
    def update_container(self, event: nri.Event) -> list[nri.Update]: ...
    def run_pod_sandbox(self, pod: nri.Pod) -> None: ...
    def stop_pod_sandbox(self, pod: nri.Pod) -> None: ...
    def start_container(self, pod: nri.Pod, container: nri.Container) -> Reply: ...
    def post_start_container(self, pod: nri.Pod, container: nri.Container) -> None: ...
    def post_update_container(self, pod: nri.Pod, container: nri.Container) -> None: ...
    def stop_container(self, pod: nri.Pod, container: nri.Container) -> None: ...


class Plugin:
    """NRI's Plugin service, for the life of one connection."""

    def __init__(self, handler: Handler, on_synchronized: Callable[[int], None]) -> None:
        self._handler = handler
        self._on_synchronized = on_synchronized  # takes the number of updates sent
        self._state = nri.SynchronizeRequest()
        self._state_bytes = 0
        self.request_timeout = 2.0  # the runtimes' default, for those that do not tell us

    def call(self, method: str, payload: bytes) -> Reply:
        if method in EVENTS.values() or method == "PostCreateContainer":
            event = nri.Event.FromString(payload)
            if method == "CreateContainer":
                return self._handler.create_container(event.pod, event.container)
            if method == "UpdateContainer":
                return nri.Updates(update=self._handler.update_container(event))
            return self._notify(method, event.pod, event.container)
        if method == "StateChange":
            change = nri.StateChange.FromString(payload)
            return self._notify(EVENTS.get(change.event, ""), change.pod, change.container)
        if method == "Synchronize":
            return self._synchronize(payload)
        if method == "Configure":
            request = nri.ConfigureRequest.FromString(payload)
            self.request_timeout = request.request_timeout_ms / 1000 or self.request_timeout
            self._handler.configure(request.runtime_name, request.runtime_version)
            return nri.ConfigureReply(events=EVENT_MASK)
        if method != "Shutdown":
            raise UnknownMethodError(method)
        return None

    def _notify(self, event: str, pod: nri.Pod, container: nri.Container) -> Reply:
        match event:
            case "RunPodSandbox":
                self._handler.run_pod_sandbox(pod)
            case "StopPodSandbox" | "RemovePodSandbox":
                self._handler.stop_pod_sandbox(pod)
            case "StartContainer":
                return self._handler.start_container(pod, container)
            case "PostStartContainer":
                self._handler.post_start_container(pod, container)
            case "PostUpdateContainer":
                self._handler.post_update_container(pod, container)
            case "StopContainer" | "RemoveContainer":
                self._handler.stop_container(pod, container)
        return None

    def _synchronize(self, payload: bytes) -> nri.Updates:
        self._state_bytes += len(payload)
        if self._state_bytes > MAX_SYNCHRONIZE_BYTES:
            raise WireError(f"Synchronize is over {MAX_SYNCHRONIZE_BYTES} bytes")
        self._state.more = False
        self._state.MergeFromString(payload)  # a pod and its containers can be in different parts
        if self._state.more:
            return nri.Updates(more=True)
        state, self._state, self._state_bytes = self._state, nri.SynchronizeRequest(), 0
        updates = self._handler.synchronize(state)
        self._on_synchronized(len(updates))
        return nri.Updates(update=updates)
