"""DRA claims, blockers and the keeper on a real node. CPU 0 is the pool."""

import signal

import pytest

from nodeplugin.cpuset import CpuSet
from testbed import node_config
from tests import claims, programs, real
from tests.claims import claim_pod, wait_seats
from tests.cluster.flavours import NEWER
from tests.cluster.test_fail_closed import assert_waits_for_the_daemon
from tests.real import Running, run_pods
from tests.reports import findings, report

POOL = CpuSet.parse("0")
EVERY_RUNTIME = pytest.mark.parametrize(
    "cluster", ["1.34-gates", "crio", "1.34-1.7"], indirect=True
)
LATEST = pytest.mark.parametrize("cluster", ["1.34-gates"], indirect=True)


@pytest.fixture
def _claims(cluster):
    with claims.applied(cluster, claims.CLASS, claims.claim_template("pool")), real.tidy(cluster):
        try:
            yield
        finally:  # a pod with a claim cannot end without the driver
            cluster.node.end("keeper", signal.SIGTERM)
            if cluster.node.daemon_pid() is None:
                claims.start_daemon(cluster)


@EVERY_RUNTIME
@pytest.mark.usefixtures("_claims")
def test_a_claim_gets_the_pool_and_never_starts_without_it(cluster):
    node = cluster.node
    claims.start_daemon(cluster, {"sharedCpus": "0"})
    claims.wait_open(cluster)
    [app] = run_pods(cluster, claim_pod("du"))
    assert (app.shared(), app.quotas(), app.file("pool")) == (POOL, [None, None], "default")
    assert "SHARED_CPUS=0" in app.environment()
    assert "Read-only" in cluster.exec("du", "sh", "-c", "touch /run/shared-cpus/x 2>&1; true")
    assert report(node, "verify", "--interval=1")["ok"]
    assert real.status(node)["problems"] == []
    real.kill_daemon(cluster)
    assert_waits_for_the_daemon(cluster, app, lambda: claims.start_daemon(cluster))
    cluster.delete_pods()
    assert node.sh("cd /run; find cdi nodeplugin/claim* nodeplugin/prepared -mindepth 1") == ""


@LATEST
@pytest.mark.usefixtures("_claims")
def test_with_a_claim_alone_a_program_counts_its_own_cpu_and_its_poller_gets_that(cluster):
    claims.start_daemon(cluster, {"sharedCpus": "0"})
    command = ["sh", "-c", "nproc; exec threads poller:any:spin timer:any:tick"]
    [app] = run_pods(cluster, claim_pod("du", command=command))
    programs.wait_on(app, app.exclusive(), ["poller"])
    assert (cluster.logs("du").split()[0], programs.on(app, POOL)) == ("1", ["threads", "timer"])


@LATEST
@pytest.mark.usefixtures("_claims")
def test_a_hung_daemon_lets_no_claim_start_without_its_pool(cluster):
    claims.start_daemon(cluster, {"sharedCpus": "0"})
    [app] = run_pods(cluster, claim_pod("du", command=["/bin/threads", "work:any:idle"]))
    cluster.node.signal_daemon(signal.SIGSTOP)
    try:
        cluster.node.sh(f"kill -9 {app.pid}")
        real.wait_event(cluster, "du", "nodeplugin-did-not-place-this-container")
        assert not cluster.node.run("pgrep", "-f", "^/bin/threads work", check=False).stdout
    finally:
        cluster.node.signal_daemon(signal.SIGCONT)
    assert Running(cluster, "du").shared() == POOL


@NEWER
@pytest.mark.usefixtures("_claims")
def test_the_keeper_holds_a_claims_pool_through_a_kubelet_restart(cluster):
    node = cluster.node
    node.spawn("keeper", ["nodeplugin", "keep"])
    claims.start_daemon(cluster, {"sharedCpus": "0"})
    command = ["/bin/threads", "poller:exclusive:tick", "chores:shared:tick"]
    app = real.restart_container(cluster, *run_pods(cluster, claim_pod("du", command=command)))
    # Daemon and keeper both run here, and neither may fail the other's update.
    real.restart_kubelet(app)
    claims.wait_open(cluster)
    real.kill_daemon(cluster)
    real.restart_kubelet(app)
    app.assert_untouched()
    assert (app.shared(), app.cpus_seen("chores")) == (POOL, POOL)
    assert node.runtime.name != "containerd" or "default/du/app: kept" in node.log("keeper")


@pytest.mark.parametrize("cluster", ["1.34-1.7"], indirect=True)
@pytest.mark.usefixtures("_claims")
def test_nothing_is_published_where_cdi_is_off(cluster):
    node, config = cluster.node, cluster.node.read(node_config.RUNTIME)
    claims.start_daemon(cluster, {"sharedCpus": "0"})
    claims.wait_open(cluster)
    assert "cdi" in report(node, "doctor", "--cdi")["passed"]
    try:
        node.write(node_config.RUNTIME, config.replace("enable_cdi = true", ""))
        node.restart("containerd")
        wait_seats(cluster)
        assert "CDI off" in findings(report(node, "doctor"), "error")["cdi-off"]
        node.stop_daemon()
        assert "CDI off" in findings(report(node, "doctor", "--cdi"), "error")["cdi-off"]
    finally:
        node.write(node_config.RUNTIME, config)
        node.restart("containerd")
