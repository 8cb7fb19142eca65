"""Policies, and the kubectl plugin on a real cluster as a user who holds one shipped role."""

import contextlib
import json
import subprocess
import sys

from nodeplugin import names
from nodeplugin.apiserver import fleet
from testbed import wait_for

VALUES = "fleet.enabled=true", "fleet.policy=true"


def policy(name, config, labels=None, **spec):
    selector = {"nodeSelector": {"matchLabels": labels}} if labels else {}
    head = {"apiVersion": names.FLEET_API, "kind": names.POLICY_KIND, "metadata": {"name": name}}
    return head | {"spec": {"config": config, **selector, **spec}}


def reported(cluster, node="testbed"):
    return cluster.api.get(f"{fleet.NODES}/{node}").get("status", {})


def conditions(status):
    return {each["type"]: each["reason"] for each in status.get("conditions", ())}


class User:
    def __init__(self, cluster, role, kubectl=""):
        """The plugin runs the program `kubectl`, or else the cluster's own."""
        self._cluster, self._as = cluster, f"--as={role}"
        self._env = "env", "COLUMNS=200", f"KUBECTL_PATH={kubectl}"

    def start(self, *argv):
        plugin = [sys.executable, "-c", "from nodeplugin.kubectl import main; exit(main())"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return self._cluster.spawn([*self._env, *plugin, *argv, self._as], **pipes)

    def run(self, *argv):
        """Run the kubectl plugin, and return its exit code and all that it printed."""
        process = self.start(*argv)
        printed = "".join(process.communicate(timeout=180))
        return process.returncode, printed

    def json(self, *argv):
        return json.loads(self.start(*argv, "--json").communicate(timeout=180)[0])

    def kubectl(self, *argv, stdin=None):
        return self._cluster.kubectl(self._as, *argv, stdin=stdin, check=False)

    def apply(self, manifest, *flags):
        return self.kubectl("apply", *flags, "-f", "-", stdin=json.dumps(manifest))


@contextlib.contextmanager
def users(cluster):
    """Yield two users, who hold the shipped viewer and operator roles."""
    for role in ("viewer", "operator"):
        flags = f"--clusterrole=nodeplugin-{role}", f"--user={role}"
        cluster.kubectl("create", "clusterrolebinding", role, *flags)
    wait_for(lambda: cluster.api.get(fleet.POLICIES) and cluster.api.get(fleet.NODES), "the kinds")
    try:
        yield User(cluster, "viewer"), User(cluster, "operator")
    finally:
        cluster.kubectl("delete", "clusterrolebinding", "viewer", "operator")


def assert_measures(cluster, operator, node, name):
    """Run `top`, `threads` and `advise` at once, on a pod with `poller` and `chores`."""
    wait_for(lambda: reported(cluster, node).get("containerCount") == 1, "the pod's report")
    wait_for(lambda: operator.json("status", node)["nodes"][0]["alive"], "the heartbeat")
    lines = f"top {node}", f"threads pod/{name}", f"advise -l kubernetes.io/hostname={node}"
    times = "--interval=1", "--interval=1", "--duration=3"
    started = [
        operator.start(*line.split(), time, "-n", "default", "--timeout=2m", "-o", "json")
        for line, time in zip(lines, times, strict=True)
    ]
    said = [process.communicate(timeout=180) for process in started]
    assert [err for _, err in said] == ["", "", ""], said
    top, threads, advice = (json.loads(out) for out, _ in said)
    whole_name = f"default/{name}/app"
    assert [each["name"] for each in top["nodes"][0]["containers"]] == [whole_name]
    places = {each["name"]: each["place"] for each in threads["containers"][0]["threads"]}
    assert (places["poller"], places["chores"]) == ("exclusive", "pool")
    assert [(each["name"], each["mixed"]) for each in advice["containers"]] == [(whole_name, True)]
    assert advice["netCpus"] == advice["freedCpus"] - advice["poolCpus"]
    assert not cluster.api.get(f"{fleet.NODES}/{node}")["spec"].get("measure")
    wait_for(lambda: not reported(cluster, node)["measuring"]["answers"], "the answers to go")


def remove_resources(cluster):
    kinds = "sharedcpupolicies.nodeplugin.io", "sharedcpunodes.nodeplugin.io"
    cluster.kubectl("delete", "crd", *kinds, "--ignore-not-found")


def events(cluster, pod):
    """Return the reason and message of each Event that the daemon has written about the pod."""
    uid = cluster.pod(pod)["metadata"]["uid"]
    found = cluster.api.get(f"/api/v1/events?fieldSelector=involvedObject.uid={uid}")["items"]
    ours = (each for each in found if each["reason"].startswith("SharedCpus"))
    return [(each["reason"], each["message"]) for each in ours]
