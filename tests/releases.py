"""The built image and Helm releases of the chart, on a real cluster."""

import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from testbed import ClusterError, wait_for
from testbed.shell import CHECKOUT, run
from tests import real
from tools import chart, image

NAMESPACE = "kube-system"  # it exists already, and deleting a namespace takes seconds
REPOSITORY = "localhost/nodeplugin-test"  # leaves a developer's own image alone
TAG = f"{REPOSITORY}:{image.VERSION}"
# The CPU requests are zero: on two CPUs, any other request leaves no whole CPU for a workload.
_COMMON = (
    f"image.repository={REPOSITORY}",
    "image.pullPolicy=Never",
    "resources.requests.cpu=0",
    "webhook.resources.requests.cpu=0",
    "webhook.replicas=1",
)
_loaded = WeakSet()


def load_image(cluster):
    if cluster not in _loaded:
        build_and_load(cluster, TAG)
        _loaded.add(cluster)


def build_and_load(cluster, tag, **options):
    image.build(tag, pull=False, **options)
    with tempfile.TemporaryDirectory() as scratch:
        image.save(tag, Path(scratch, "nodeplugin.tar"))
        cluster.node.load_image(Path(scratch, "nodeplugin.tar"))


def export_source(commit, directory):
    """Put a release's whole source into the directory."""
    run(["git", "-C", CHECKOUT, "archive", f"--output={directory}/source.tar", commit])
    run(["tar", "-C", directory, "-xf", directory / "source.tar"])


def is_ready(pod):
    conditions = (
        () if "deletionTimestamp" in pod["metadata"] else pod["status"].get("conditions", ())
    )
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


class Release:
    def __init__(self, cluster, name, container="daemon"):
        self.cluster = cluster
        self.name = name
        self._container = container

    def helm(self, command, *args):
        argv = ["helm", command, self.name, *args, f"--namespace={NAMESPACE}"]
        return self.cluster.run(argv).stdout

    def upgrade(self, *values):
        self.helm("upgrade", chart.CHART, "--reset-then-reuse-values", *_flags(values))

    def roll(self, *values, timeout=120):
        old = self.pod_name()
        self.upgrade(*values)
        wait_for(lambda: self.is_ready() and self.pod_name() != old, "the rollout", timeout)

    def roll_back(self):
        old = self.pod_name()
        self.helm("rollback", "1")
        wait_for(lambda: self.is_ready() and self.pod_name() != old, "the rollback", 120)

    def uninstall(self):
        """Uninstall the release, whatever pods have pools."""
        self.helm("uninstall", "--ignore-not-found", "--no-hooks")
        wait_for(lambda: not self.pods(component=""), f"the pods of release {self.name} to go", 180)

    @contextmanager
    def without_daemon_pod(self):
        """Keep the daemon's pod off the node, as an eviction or a bad rollout could."""
        path = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/{self.name}"

        def select(value):
            spec = {"template": {"spec": {"nodeSelector": {"elsewhere": value}}}}
            self.cluster.api.call("PATCH", path, {"spec": spec})

        wait_for(lambda: any(map(is_ready, self.pods("=keeper"))), "the keeper")
        select("true")
        try:
            wait_for(lambda: not self.pods(), "the daemon's pod to go")
            yield
        finally:
            select(None)
        self.wait_ready()

    def pods(self, component="!=keeper"):
        selector = f"labelSelector=app.kubernetes.io/instance={self.name}"
        selector += f",app.kubernetes.io/component{component}" if component else ""
        return self.cluster.api.get(f"/api/v1/namespaces/{NAMESPACE}/pods?{selector}")["items"]

    def pod_name(self, component="!=keeper"):
        def only():
            return len(pods := self.pods(component)) == 1 and pods

        [found] = wait_for(only, f"{self.name}'s pod")
        return f"{NAMESPACE}/{found['metadata']['name']}"

    def is_ready(self):
        pods = self.pods()
        return len(pods) == 1 and is_ready(pods[0])

    def wait_ready(self):
        wait_for(self.is_ready, f"the one pod of release {self.name} to be ready", 240)

    def log(self):
        return self.cluster.logs(self.pod_name(), self._container)

    def newest_log(self):
        def has_it(pod):
            return self._container in (None, *(each["name"] for each in pod["spec"]["containers"]))

        pods = [*filter(has_it, self.pods())]
        if not pods:
            raise ClusterError(f"release {self.name} has no pod to read a log from")
        newest = max(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])
        return self.cluster.logs(f"{NAMESPACE}/{newest['metadata']['name']}", self._container)

    def get(self, path):
        """Return a page from the daemon's metrics port."""
        pod = self.pod_name().replace("/", "/pods/")
        return self.cluster.api.text("GET", f"/api/v1/namespaces/{pod}:9464/proxy{path}")

    def restarts(self):
        return self.pods()[0]["status"]["containerStatuses"][0]["restartCount"]

    def refresh_volumes(self):
        """Annotate the pod, so that the kubelet updates its volumes now, not in a minute."""
        pod = self.cluster.pod(self.pod_name())["metadata"]
        touched = {"metadata": {"annotations": {"touched": pod["resourceVersion"]}}}
        self.cluster.api.call(
            "PATCH", f"/api/v1/namespaces/{NAMESPACE}/pods/{pod['name']}", touched
        )


def _flags(values):
    return [value if value.startswith("--") else f"--set={value}" for value in values]


@contextmanager
def installed(cluster, name, *values, source=chart.CHART):
    """Install a release of the chart, and uninstall it afterwards.

    Each value is KEY=VALUE or a whole Helm flag.
    """
    load_image(cluster)
    release = Release(cluster, name, None if "daemon.enabled=false" in values else "daemon")
    try:
        release.helm("install", source, *_flags((*_COMMON, *values)))
        yield release
    finally:
        logs = ""
        with suppress(ClusterError):  # a pod that never started, or has gone, has no log
            logs = release.newest_log()
        print(logs)  # pytest shows this after a failure
        release.uninstall()
    assert "Traceback" not in logs


@contextmanager
def daemonset(cluster, *values):
    """Install the chart and wait until the daemon is ready. Afterwards the cluster is as it was."""
    with real.tidy(cluster), installed(cluster, "nodeplugin", *values) as release:
        release.wait_ready()
        real.wait_ready(cluster)
        yield release
