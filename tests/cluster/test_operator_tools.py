"""`doctor`, `verify`, `top` and the metrics on a real kubelet, runtime and kernel."""

import contextlib
import json
import signal
import subprocess

import pytest

from testbed import ClusterError, container, node_config, pod, wait_for
from testbed.flavours import FLAVOURS
from testbed.namespace import KUBECONFIG
from tests import real
from tests.cluster.flavours import NEWER
from tests.cluster.monitoring import promtool
from tests.reports import findings, report

THREADS = ["/bin/threads", "poller:exclusive:spin", "logger:shared:tick"]
ADMINISTRATOR = "/run/nodeplugin-test/kubeconfig"
METRICS = "127.0.0.1:9464"
NRI_OFF = {
    "containerd": ("disable = false", "disable = true"),
    "crio": ("enable_nri = true", "enable_nri = false"),
}
GET = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1])
connection.request("GET", "/metrics")
sys.stdout.buffer.write(connection.getresponse().read())
"""

pytestmark = [NEWER, pytest.mark.usefixtures("tidy")]


def start_daemon(cluster, *flags):
    cluster.node.start_daemon("--shared-cpus", "0", "--metrics-address", METRICS, *flags)
    real.wait_ready(cluster)


def test_verify_passes_a_good_pod_and_catches_each_breach(cluster):
    node = cluster.node
    start_daemon(cluster)
    (app,) = real.run_pods(cluster, pod("du", container(command=THREADS)))
    wait_for(lambda: len(app.masks()) == 3, "its threads")
    exclusive = app.exclusive()

    def violations():
        return findings(report(node, "verify", "--interval=1"), "error")

    seen = report(node, "verify", "--interval=1")
    assert seen["ok"], seen
    threads = {thread["name"]: thread for thread in seen["containers"][0]["threads"]}
    places = {name: thread["place"] for name, thread in threads.items()}
    del places["threads"]  # it leaves the poller's CPU at about this time
    assert places == {"poller": "exclusive", "logger": "pool"}
    assert "default/du/app" in node.nodeplugin("status").stdout
    assert "chosen" in node.nodeplugin("explain", "default/du").stdout
    (used,) = report(node, "top", "--interval=1")["containers"]
    assert used["sharedUsed"] < used["exclusiveUsed"] <= 1

    real.kill_daemon(cluster)  # or the daemon would repair the damage that follows
    poller = threads["poller"]["id"]
    node.sh(f"taskset -pc 0 {poller}")
    quota_file = "cpu.cfs_quota_us" if app.v1 else "cpu.max"
    node.write(app.cgroup.parent / quota_file, "5000")
    intruder = node.sh(f"taskset -c {exclusive} sleep 60 >&- 2>&- & echo $!").strip()
    found = violations()
    node.sh(f"kill {intruder}; taskset -pc {exclusive} {poller}")
    assert set(found) == {"quota", "throttled", "poller-on-pool", "foreign-thread"}
    assert f"{app.cgroup.parent.name}/{quota_file}" in found["quota"]
    assert f"poller ({poller})" in found["poller-on-pool"]
    assert f"sleep ({intruder})" in found["foreign-thread"]
    node.write(app.cpuset_file, str(exclusive))
    done = node.nodeplugin("verify", "--interval=1", "--threads", check=False)
    assert done.returncode == 1
    assert f"VIOLATION cpuset\n  default/du/app: its cpuset is {exclusive}," in done.stdout

    start_daemon(cluster)
    wait_for(lambda: app.quotas() == [None, None] and app.shared(), "the repairs")
    assert violations() == {}
    metrics = node.run("python3", "-c", GET, METRICS).stdout
    check = subprocess.run(
        [promtool(), "check", "metrics"], input=metrics, text=True, capture_output=True
    )
    assert (check.returncode, check.stdout + check.stderr) == (0, "")
    values = dict(line.rsplit(" ", 1) for line in metrics.splitlines() if line[0] != "#")
    for series in (
        'repairs_total{kind="cpuset"}',
        'repairs_total{kind="pod_quota"}',
        'pool_throttled_periods_total{pool="default"}',
        'pool_busy_seconds_total{pool="default"}',
        'nri_request_duration_seconds_count{method="Synchronize"}',
    ):
        assert float(values[f"nodeplugin_{series}"]) > 0, series


def test_verify_warns_of_neighbours_and_fails_what_has_no_pool(cluster):
    node = cluster.node
    start_daemon(cluster, "--no-fail-closed")  # so that a container can start without its pool
    command = ["sh", "-c", "taskset -pc 0 $$$$; exec threads"]  # the kubelet halves the dollars
    (app,) = real.run_pods(cluster, pod("du", container(command=command)))
    # With the hog on the pool, the roamer is all but sure to run on the exclusive CPU.
    spin = ["sh", "-c", "while :; do :; done"]
    node.spawn("hog", ["taskset", "-c", "0", *spin])
    node.spawn("roamer", ["taskset", "-c", str(app.cpuset()), *spin])
    wanted = {"exclusive-unreached", "foreign-load-on-pool", "host-thread-on-exclusive"}
    try:
        wait_for(lambda: wanted <= set(findings(report(node, "verify"))), "the warnings", 30)
    finally:
        node.end("hog", signal.SIGKILL)
        node.end("roamer", signal.SIGKILL)
    assert "container-not-found" in findings(report(node, "verify", "--cgroup-root=/var/log"))

    real.control(node, "cordon", pool="default")
    real.kill_daemon(cluster)
    real.restart_kubelet(app)
    real.restart_container(cluster, app)
    start_daemon(cluster)
    assert "cordoned" in findings(report(node, "verify"), "error")["without-pool"]
    assert "du/app runs without a pool" in findings(report(node, "doctor"))["daemon-problem"]


def test_doctor_finds_what_is_wrong_with_the_daemon_and_its_config(cluster):
    node, installed = cluster.node, "/run/nodeplugin-test/overlap.yaml"
    node.write(installed, "{sharedCpus: 0, reservedCpus: 0-1}")
    found = findings(report(node, "doctor", "--config", installed))
    assert {"pool-overlaps-system", "system-not-reserved"} <= set(found)

    kubelet = node.read(node_config.KUBELET)
    node.write(node_config.KUBELET, "{")
    try:
        assert "kubelet-config-unreadable" in findings(report(node, "doctor"))
    finally:
        node.write(node_config.KUBELET, kubelet)
        node.restart("kubelet")

    node.start_daemon("--shared-cpus", "0", "--nri-socket", "/run/nowhere.sock")
    wait_for(lambda: "nowhere" in (real.status(node).get("reason") or ""), "its first try")
    assert "/run/nowhere.sock" in findings(report(node, "doctor"))["daemon-unready"]
    real.kill_daemon(cluster)
    assert "daemon-down" in findings(report(node, "doctor"))


def test_doctor_finds_what_is_wrong_with_no_daemon(cluster):
    node = cluster.node
    node.run("rm", "-f", "/run/nodeplugin/lock")  # as on a node where the daemon has never run
    seen = report(node, "doctor", "--shared-cpus", "0")
    assert findings(seen, "error") == {}
    assert {"pods-on-pool", "daemons-on-pool"} <= set(findings(seen))
    assert ("cgroup-v1" in findings(seen)) == (
        "cgroup2" not in node.sh("stat -fc %T /sys/fs/cgroup")
    )
    assert seen["kubelet"]["version"].startswith(FLAVOURS[cluster.flavour].kubernetes)
    assert seen["runtime"]["version"] in node.sh(f"{node.runtime.name} --version")
    assert [skip["check"] for skip in seen["skipped"]] == ["daemon"]
    assert seen["kubelet"]["sources"]["reservedSystemCPUs"] == "the pod resources API"
    assert (seen["runtime"]["cgroupDriver"], seen["runtime"]["sources"]["cgroupDriver"]) == (
        "cgroupfs",
        "CRI",
    )
    assert report(node, "pools", "--shared-cpus=auto")["pools"] == seen["pools"]

    kubelet, runtime = node.read(node_config.KUBELET), node.read(node_config.RUNTIME)
    try:
        policy = {"cpuManagerPolicy": "none"}
        changes = policy | {"cgroupDriver": "systemd"}
        node.write(node_config.KUBELET, json.dumps(json.loads(kubelet) | changes))
        node.write(node_config.RUNTIME, runtime.replace(*NRI_OFF[node.runtime.name]))
        node.restart(node.runtime.name)
        # The file must be newer than the kubelet, which may have only just started.
        node.run("touch", "--date=5 seconds", node_config.KUBELET)
        found = findings(report(node, "doctor", "--shared-cpus", "1"))
        node.write(ADMINISTRATOR, KUBECONFIG.read_text())
        served = report(node, "doctor", "--shared-cpus=0", "--kubeconfig", ADMINISTRATOR)
        # The kubelet fails on its stale state, just as `doctor` said it would.
        node.write(node_config.KUBELET, json.dumps(json.loads(kubelet) | policy))
        logged = len(node.log("kubelet"))
        # The kubelet may listen for a moment before it exits.
        with contextlib.suppress(ClusterError):
            node.restart("kubelet")
        wait_for(lambda: "kubelet-stopped" in findings(report(node, "doctor")), "its exit", 20)
        assert "could not restore state from checkpoint" in node.log("kubelet")[logged:]
    finally:
        node.write(node_config.RUNTIME, runtime)
        node.restart(node.runtime.name)
        node.configure_kubelet({})
    assert {
        *("nri-off", "pool-not-reserved"),
        *("stale-cpu-manager-state", "kubelet-config-not-loaded"),
    } <= set(found)
    assert "cpu-manager-policy" not in found  # the kubelet still runs on the old file
    assert served["kubelet"]["cgroupDriver"] == "cgroupfs"
    assert served["kubelet"]["sources"]["cgroupDriver"] == "/configz"
    # With containerd 2 and CRI-O, the kubelet ignores its own setting.
    assert ("cgroup-driver-mismatch" in found) == (cluster.flavour == "1.32")
