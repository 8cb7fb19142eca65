"""Reads and patches the cluster's objects by running kubectl."""

import argparse
import subprocess
import time
from collections.abc import Iterator
from typing import NamedTuple, TypeVar
from urllib.parse import quote as escape
from urllib.parse import urlencode

import msgspec

from nodeplugin.apiserver import fleet
from nodeplugin.apiserver.objects import Listed, Named
from nodeplugin.cli.plain_options import split_pod
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.text import quote, shorten

_Item = TypeVar("_Item")
KUBECTL_FLAGS = (
    *("--kubeconfig", "--context", "--cluster", "--user", "--as", "--as-group"),
    "--request-timeout",
)
LOOK_SECONDS = 1.0


class FleetNode(NamedTuple):
    name: str
    spec: fleet.SharedCpuNodeSpec
    status: fleet.SharedCpuNodeStatus
    silent: str | None  # why its status is not to be trusted


class Cluster:
    def __init__(self, args: argparse.Namespace) -> None:
        given = ((flag, getattr(args, flag[2:].replace("-", "_"))) for flag in KUBECTL_FLAGS)
        self._flags = [f"{flag}={value}" for flag, values in given for value in values or ()]
        self._args = args

    def kubectl(self, *argv: str) -> bytes:
        try:
            done = subprocess.run(["kubectl", *self._flags, *argv], capture_output=True)
        except OSError as error:
            raise OperationError(f"cannot run kubectl ({error.strerror}); is it on PATH?") from None
        if done.returncode:
            raise OperationError(shorten(done.stderr.decode(errors="replace").strip(), 1000))
        return done.stdout

    def listed(self, path: str, kind: type[_Item], **query: str) -> list[_Item]:
        try:
            data = self.kubectl("get", f"--raw={path}?{urlencode(query)}")
            items = msgspec.json.decode(data, type=Listed[msgspec.Raw]).items or ()
            return [msgspec.json.decode(item, type=kind) for item in items]
        except msgspec.DecodeError as error:
            raise OperationError(f"cannot read {path} ({shorten(error)})") from None
        except OperationError as error:
            if path in (fleet.NODES, fleet.POLICIES) and "(NotFound)" in str(error):
                raise OperationError(
                    f"the cluster has no {path}; set fleet.enabled in the chart"
                ) from None
            raise

    def labels(self) -> dict[str, dict[str, str]]:
        """Return the labels of each Node that the command names, or of all if it names none."""
        name, selector = self._args.node, self._args.selector
        query = _by_name(name) | ({"labelSelector": selector} if selector else {})
        found = self.listed("/api/v1/nodes", Named, **query)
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
        objects = self.listed(fleet.NODES, fleet.SharedCpuNode, **_by_name(only))
        query = {
            "labelSelector": fleet.HEARTBEAT_LABEL,
            **_by_name(only and fleet.heartbeat_name(only)),
        }
        living = fleet.living(objects, self.listed(fleet.leases_path(), fleet.Lease, **query))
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
        patched = self.kubectl("patch", "sharedcpunodes.nodeplugin.io", escape(node), *flags)
        return msgspec.json.decode(patched, type=fleet.SharedCpuNode)

    def pod(self) -> tuple[str, str]:
        """Return the namespace and the name of the pod that the command names."""
        given = self._args.pod
        if "/" in given:
            return split_pod(given)
        namespace = self._args.namespace
        namespace = (
            namespace
            or self.kubectl("config", "view", "--minify", "-o=jsonpath={..namespace}").decode()
        )
        return split_pod(f"{namespace or 'default'}/{given}")

    def looks(self) -> Iterator[None]:
        """Yield at once, and then every second until the command's --timeout is over."""
        deadline = time.monotonic() + self._args.timeout
        yield
        while time.monotonic() < deadline:
            time.sleep(LOOK_SECONDS)
            yield


def _by_name(name: str | None) -> dict[str, str]:
    return {"fieldSelector": f"metadata.name={name}"} if name else {}
