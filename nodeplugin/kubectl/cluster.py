"""Reads and patches the cluster's objects by running kubectl."""

import argparse
import os
import subprocess
import time
from collections.abc import Iterator
from typing import NamedTuple, TypeVar
from urllib.parse import quote as escape

import msgspec

from nodeplugin.apiserver import fleet, trust
from nodeplugin.apiserver.objects import Listed, Named, Object
from nodeplugin.cli.plain_options import split_pod
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.kubectl.options import kubectl_flags
from nodeplugin.names import FLEET_API
from nodeplugin.text import quote, shorten

_Item = TypeVar("_Item")
_GROUP, _VERSION = FLEET_API.split("/")
_NODES, _POLICIES = (f"sharedcpu{each}.{_VERSION}.{_GROUP}" for each in ("nodes", "policies"))
_LEASES = "leases.v1.coordination.k8s.io"
_NO_SUCH_KIND = ("doesn't have a resource type", "(NotFound)")  # the second, if kubectl cached it
_POD_KINDS = ("po", "pod", "pods")
LOOK_SECONDS = 1.0
AT_ONCE = 8  # kubectl processes
_PAGED = "--chunk-size=500"


class NoRightError(OperationError):
    """The user may not write orders."""


class FleetNode(NamedTuple):
    name: str
    spec: fleet.SharedCpuNodeSpec
    status: fleet.SharedCpuNodeStatus
    doubt: trust.Doubt | None
    heard: float | None = None  # when its last heartbeat came
    clock_ahead: float = 0  # of the API server's, in seconds

    @property
    def silent(self) -> str | None:
        """Say why its status is not to be trusted."""
        return self.doubt.message if self.doubt else None


class _PodSpec(Object, frozen=True):
    node_name: str = ""


class _Pod(Object, frozen=True):
    spec: _PodSpec


class Cluster:
    def __init__(self, args: argparse.Namespace) -> None:
        self._flags, self._args = kubectl_flags(args), args

    def kubectl(self, *argv: str) -> bytes:
        own = os.environ.get("KUBECTL_PATH")  # from 1.37, kubectl names itself to its plugins
        try:
            done = subprocess.run([own or "kubectl", *self._flags, *argv], capture_output=True)
        except OSError as error:
            name = quote(own, 400) if own else "kubectl"
            advice = "check KUBECTL_PATH" if own else "is it on PATH?"
            raise OperationError(f"cannot run {name} ({error.strerror}); {advice}") from None
        if done.returncode:
            raise OperationError(shorten(done.stderr.decode(errors="replace").strip(), 1000))
        return done.stdout

    def _listed(
        self, resource: str, kind: type[_Item], name: str | None = None, labels: str | None = None
    ) -> list[_Item]:
        """List the objects of a resource, or only those with this name and these labels.

        Up to kubectl 1.33, `get --raw` would drop the path of the server's URL. A name goes in a
        selector, because a viewer may only list Nodes and Leases.
        """
        flags = ["--all-namespaces", "--output=json", _PAGED]
        flags += ["--show-managed-fields"] if resource == _LEASES else []
        flags += [f"--field-selector=metadata.name={name}"] if name else []
        flags += [f"--selector={labels}"] if labels else []
        try:
            data = self.kubectl("get", resource, *flags)
            items = msgspec.json.decode(data, type=Listed[msgspec.Raw]).items or ()
            return [msgspec.json.decode(item, type=kind) for item in items]
        except msgspec.DecodeError as error:
            raise OperationError(f"cannot read {resource} ({shorten(error)})") from None
        except OperationError as error:
            if resource in (_NODES, _POLICIES) and any(w in str(error) for w in _NO_SUCH_KIND):
                raise OperationError(
                    f"the cluster has no {resource}; set fleet.enabled in the chart"
                ) from None
            raise

    def policies(self) -> list[fleet.SharedCpuPolicy]:
        return self._listed(_POLICIES, fleet.SharedCpuPolicy)

    def turns(self) -> list[fleet.Lease]:
        return self._listed(_LEASES, fleet.Lease, labels=fleet.TURN_LABEL)

    def unreported(self, reported: list[FleetNode]) -> list[str]:
        """Return the names of the Nodes that a command for all nodes has no report of."""
        if self._args.node or self._args.selector:
            return []
        # For a table the API server sends a line of each Node, and not all of the object.
        lines = self.kubectl("get", "nodes", "--no-headers", _PAGED).decode().splitlines()
        names = {line.split()[0] for line in lines if line.strip()}
        return sorted(names - {node.name for node in reported})

    def labels(self) -> dict[str, dict[str, str]]:
        """Return the labels of each Node that the command names, or of all if it names none."""
        name, selector = self._args.node, self._args.selector
        found = self._listed("nodes", Named, name, selector)
        if not found and (name or selector):
            raise BadInputError(f"no node matches {quote(name or selector)}; see kubectl get nodes")
        return {each.metadata.name: each.metadata.labels for each in found}

    def chosen(self) -> list[FleetNode]:
        """Return the nodes that the command names, or else all that have a SharedCpuNode.

        A named node is included even if it has no daemon.
        """
        if getattr(self._args, "node", None) or getattr(self._args, "selector", None):
            return self.nodes(list(self.labels()))
        return self.nodes()

    def nodes(self, names: list[str] | None = None) -> list[FleetNode]:
        only = names[0] if names and len(names) == 1 else None
        heartbeat = only and fleet.heartbeat_name(only)
        objects, now = self._listed(_NODES, fleet.SharedCpuNode, only), time.time()
        leases = self._listed(_LEASES, fleet.Lease, heartbeat, fleet.HEARTBEAT_LABEL)
        beats, read_at = trust.heartbeats(objects, leases), time.time()
        found = {
            each.metadata.name: _judged(each, beats.get(each.metadata.name), now, read_at)
            for each in objects
        }
        nothing = fleet.SharedCpuNodeSpec(), fleet.SharedCpuNodeStatus(), trust.MISSING
        return [
            found.get(name) or FleetNode(name, *nothing)
            for name in (found if names is None else names)
        ]

    def patch(self, node: str, patch: object) -> fleet.SharedCpuNode:
        kind = "json" if isinstance(patch, list) else "merge"
        flags = f"--type={kind}", f"--patch={msgspec.json.encode(patch).decode()}", "--output=json"
        try:
            patched = self.kubectl("patch", _NODES, escape(node), *flags)
        except OperationError as error:
            if "cannot patch resource" not in str(error):
                raise
            fix = "this command writes an order, which takes the role nodeplugin-operator"
            raise NoRightError(f"{fix}: {error}") from None
        return msgspec.json.decode(patched, type=fleet.SharedCpuNode)

    def pod(self) -> tuple[str, str]:
        """Return the namespace and the name of the pod that the command names."""
        given, words = self._args.pod, self._args.pod.split("/")
        if len(words) == 2 and words[0].lower() in _POD_KINDS:
            given = words[1]
        elif "/" in given:
            return split_pod(given)
        namespace = self._args.namespace or self._namespace_of_context() or "default"
        return split_pod(f"{namespace}/{given}")

    def node_of_pod(self, namespace: str, name: str) -> str:
        """Return the name of the pod's node, or nothing if it has none or cannot be read."""
        flags = f"--namespace={namespace}", f"--field-selector=metadata.name={name}"
        try:
            data = self.kubectl("get", "pods", *flags, "--output=json")
            pods = msgspec.json.decode(data, type=Listed[_Pod]).items
        except (OperationError, msgspec.DecodeError):
            return ""
        return pods[0].spec.node_name if pods else ""

    def _namespace_of_context(self) -> str:
        try:
            return self.kubectl("config", "view", "--minify", "-o=jsonpath={..namespace}").decode()
        except OperationError as error:
            if "current-context must exist" in str(error):  # --server and --token need no context
                return ""
            raise

    def deadline(self) -> float:
        seconds: float = self._args.timeout
        return time.monotonic() + seconds

    def looks(self) -> Iterator[None]:
        """Yield at once, and then every second until the command's --timeout is over."""
        deadline = self.deadline()
        yield
        while time.monotonic() < deadline:
            time.sleep(LOOK_SECONDS)
            yield


def _judged(
    node: fleet.SharedCpuNode, heartbeat: fleet.Lease | None, asked_at: float, read_at: float
) -> FleetNode:
    """Judge a node by a heartbeat that was read at some time between `asked_at` and `read_at`."""
    heard, ahead = trust.heard_at(heartbeat), 0.0
    if heard and heartbeat and heartbeat.spec.renew_time:
        ahead = heartbeat.spec.renew_time.timestamp() - heard
    doubt = trust.doubt(node.status, heartbeat, min(max(heard or 0, asked_at), read_at))
    return FleetNode(node.metadata.name, node.spec, node.status, doubt, heard, ahead)
