"""Reads and patches the cluster's objects by running kubectl."""

import argparse
import os
import subprocess
import time
from collections.abc import Iterator
from typing import NamedTuple, TypeVar
from urllib.parse import quote as escape

import msgspec

from nodeplugin.apiserver import fleet
from nodeplugin.apiserver.objects import Listed, Named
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
LOOK_SECONDS = 1.0


class FleetNode(NamedTuple):
    name: str
    spec: fleet.SharedCpuNodeSpec
    status: fleet.SharedCpuNodeStatus
    silent: str | None  # why its status is not to be trusted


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
        flags = ["--all-namespaces", "--output=json"]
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

    def labels(self) -> dict[str, dict[str, str]]:
        """Return the labels of each Node that the command names, or of all if it names none."""
        name, selector = self._args.node, self._args.selector
        found = self._listed("nodes", Named, name, selector)
        if not found:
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
        objects = self._listed(_NODES, fleet.SharedCpuNode, only)
        heartbeat = only and fleet.heartbeat_name(only)
        leases = self._listed(_LEASES, fleet.Lease, heartbeat, fleet.HEARTBEAT_LABEL)
        living = fleet.living(objects, leases)
        by_name = {each.metadata.name: each for each in objects}
        dead = f"its daemon has not been heard from for over {fleet.DEAD_SECONDS} s"
        return [
            FleetNode(name, found.spec, found.status, None if name in living else dead)
            if (found := by_name.get(name))
            else FleetNode(
                name,
                fleet.SharedCpuNodeSpec(),
                fleet.SharedCpuNodeStatus(),
                "no daemon reports for it",
            )
            for name in (by_name if names is None else names)
        ]

    def patch(self, node: str, patch: object) -> fleet.SharedCpuNode:
        kind = "json" if isinstance(patch, list) else "merge"
        flags = f"--type={kind}", f"--patch={msgspec.json.encode(patch).decode()}", "--output=json"
        patched = self.kubectl("patch", _NODES, escape(node), *flags)
        return msgspec.json.decode(patched, type=fleet.SharedCpuNode)

    def pod(self) -> tuple[str, str]:
        """Return the namespace and the name of the pod that the command names."""
        given = self._args.pod
        if "/" in given:
            return split_pod(given)
        namespace = self._args.namespace or self._namespace_of_context() or "default"
        return split_pod(f"{namespace}/{given}")

    def _namespace_of_context(self) -> str:
        try:
            return self.kubectl("config", "view", "--minify", "-o=jsonpath={..namespace}").decode()
        except OperationError as error:
            if "current-context must exist" in str(error):  # --server and --token need no context
                return ""
            raise

    def looks(self) -> Iterator[None]:
        """Yield at once, and then every second until the command's --timeout is over."""
        deadline = time.monotonic() + self._args.timeout
        yield
        while time.monotonic() < deadline:
            time.sleep(LOOK_SECONDS)
            yield
