"""Tests use a running cluster through this module. A pod is named NAME or NAMESPACE/NAME."""

import subprocess
from collections.abc import Callable
from contextlib import suppress
from subprocess import CompletedProcess
from typing import Any, Self

from testbed.api import NODE_NAME, Api, ApiError, Manifest, pod_path
from testbed.namespace import ADDRESS, Namespace
from testbed.node import Node
from testbed.shell import Argv, ClusterError, tail, wait_for
from testbed.workspace import WORK, Record


class Cluster:
    address = ADDRESS  # The API server reaches a webhook that `spawn` has started at this address.

    def __init__(self, record: Record, api: Api, node: Node | None) -> None:
        self.record = record
        self.flavour = record.flavour
        self.namespace = Namespace(record.init_pid)
        self.api = api
        self._node = node
        self._children: list[subprocess.Popen[str]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def node(self) -> Node:
        if self._node is None:
            raise ClusterError("this cluster was booted with no node")
        return self._node

    def run(
        self, argv: Argv, *, stdin: str | None = None, check: bool = True, timeout: float = 300
    ) -> CompletedProcess[str]:
        return self.namespace.run(argv, stdin=stdin, check=check, timeout=timeout)

    def spawn(self, argv: Argv, **options: Any) -> "subprocess.Popen[str]":
        """Start `argv` in the control plane's network; `options` go to Popen."""
        child = subprocess.Popen(self.namespace.enter(argv, as_child=True), text=True, **options)
        self._children.append(child)
        return child

    def close(self) -> None:
        """End whatever `spawn` started."""
        for child in self._children:
            child.kill()
            child.wait()

    def kubectl(self, *args: str, stdin: str | None = None, check: bool = True) -> str:
        """Return what kubectl printed, followed by its complaint if it failed unchecked."""
        done = self.run(["kubectl", *args], stdin=stdin, check=check)
        return done.stdout + (done.stderr if done.returncode else "")

    def create(self, manifest: Manifest) -> Manifest:
        return self.api.create(manifest)

    def pod(self, name: str) -> Manifest:
        return self.api.get(pod_path(name))

    def pod_names(self) -> list[str]:
        return [
            f"{pod['metadata']['namespace']}/{pod['metadata']['name']}".removeprefix("default/")
            for pod in self.api.get("/api/v1/pods")["items"]
        ]

    def events(self, name: str) -> list[str]:
        uid = self.pod(name)["metadata"]["uid"]
        events = self.api.get(f"/api/v1/events?fieldSelector=involvedObject.uid={uid}")["items"]
        return [event.get("message", "") for event in events]

    def wait_running(self, name: str, timeout: float = 120) -> Manifest:
        """Wait until all the pod's containers run, and return the pod."""

        def settled() -> Manifest | None:
            pod = self.pod(name)
            states = [entry["state"] for entry in pod["status"].get("containerStatuses", [])]
            running = states and all("running" in state for state in states)
            return pod if running or pod["status"]["phase"] in ("Failed", "Succeeded") else None

        try:
            pod = wait_for(settled, f"pod {name} to run", timeout)
        except ClusterError as error:
            raise ClusterError(f"{error}\n{self._describe(name)}") from None
        if pod["status"]["phase"] in ("Failed", "Succeeded"):
            raise ClusterError(f"pod {name} has ended\n{self._describe(name)}")
        return pod

    def delete_pods(self, *names: str) -> None:
        """Delete these pods, or all, and wait until the kubelet has let go of them."""
        doomed = set()
        for name in names or self.pod_names():
            try:
                # With any grace at all, the object stays until the kubelet has torn the pod down.
                pod = self.pod(name)
                grace = 1 if self._node and pod["spec"].get("nodeName") == NODE_NAME else 0
                self.api.call("DELETE", f"{pod_path(name)}?gracePeriodSeconds={grace}")
                doomed.add(pod["metadata"]["uid"])
            except ApiError as error:
                if error.status != 404:
                    raise

        def gone() -> bool:
            pods = self.api.get("/api/v1/pods")["items"]
            return doomed.isdisjoint(pod["metadata"]["uid"] for pod in pods)

        wait_for(gone, f"the deletion of {', '.join(names) or 'all pods'}", 180)

    def delete_workloads(self) -> None:
        """Delete the pods outside kube-system, where tests install the chart."""
        if names := [name for name in self.pod_names() if not name.startswith("kube-system/")]:
            self.delete_pods(*names)

    def exec(self, pod: str, *argv: str, container: str | None = None) -> str:
        namespace, _, name = pod.rpartition("/")
        options = [f"--namespace={namespace or 'default'}", f"--container={container or ''}"]
        return self.kubectl("exec", *options, name, "--", *argv)

    def logs(self, pod: str, container: str | None = None) -> str:
        return self.api.text("GET", f"{pod_path(pod)}/log?container={container or ''}")

    def allocatable(self, resource: str) -> int:
        """Return how many units of a resource the node offers, or 0 if it has never heard of it."""
        offered = self.api.get(f"/api/v1/nodes/{NODE_NAME}")["status"]["allocatable"]
        amount: str = offered.get(resource, "0")
        if not amount.removesuffix("k").isdigit():
            raise ClusterError(f"the node's {resource} is {amount!r}, which is not a count")
        return int(amount.replace("k", "000"))

    def diagnostics(self) -> dict[str, str]:
        """Return the logs and pod states that help to explain a failure, each under its title."""
        sources: dict[str, Callable[[], str]] = {
            "pods": lambda: "\n".join(map(self._describe, self.pod_names()[:20]))
        }
        if node := self._node:
            sources["daemon log"] = lambda: tail(node.log("daemon"), 60)
            sources["kubelet log"] = lambda: tail(node.log("kubelet"))
            sources["runtime log"] = lambda: tail(node.log(node.runtime.name))
        # The console is all that is left of a guest whose kernel has panicked.
        if self.record.guest:
            sources["console"] = lambda: tail((WORK / "qemu.log").read_text(errors="replace"), 70)
        found = {}
        for title, source in sources.items():
            try:
                found[title] = source()
            except (ClusterError, OSError) as error:
                found[title] = f"not available: {error}"
        return found

    def _describe(self, name: str) -> str:
        with suppress(ApiError):
            status = self.pod(name)["status"]
            lines = [f"{name}: {status['phase']} {status.get('message', '')}", *self.events(name)]
            return "\n  ".join(lines)
        return f"{name}: no such pod"
