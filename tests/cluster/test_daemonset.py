"""The built image and the chart's DaemonSet, on the real node."""

import json
import re

import pytest

from nodeplugin.apiserver.claims import API
from nodeplugin.apiserver.credentials import SERVICE_ACCOUNT
from nodeplugin.cpuset import CpuSet
from testbed import RESOURCE, ApiError, certificates, container, pod, wait_for
from tests import claims, real, releases
from tests.cluster.flavours import NEWER
from tests.cluster.monitoring import alert_rules

pytestmark = NEWER

POOL = "config.sharedCpus=0"
POOL_CPUS = CpuSet.parse("0")
PINNED = container(command=["/bin/threads", "poller:exclusive:idle", "logger:shared:idle"])


def run_mixed_pod(cluster):
    [app] = real.run_pods(cluster, pod("du", PINNED))
    assert app.shared() == POOL_CPUS
    wait_for(lambda: app.masks().get("logger") == POOL_CPUS, "the threads to pin themselves")
    return app, (app.cpuset(), app.masks())


def assert_unchanged(app, before):
    app.assert_untouched()
    assert (app.cpuset(), app.masks()) == before


def pool_names(cluster):
    return [pool["name"] for pool in real.status(cluster.node).get("pools", ())]


def test_a_mixed_pod_outlasts_an_upgrade_a_rollback_and_the_uninstall(cluster):
    with releases.daemonset(cluster, POOL) as release:
        app, before = run_mixed_pod(cluster)
        for change in (lambda: release.upgrade("logFormat=json"), lambda: release.helm("rollback")):
            old = release.pod_name()
            change()

            def replaced(old=old):
                assert any(map(releases.is_ready, release.pods())), "the node had no daemon"
                return release.is_ready() and release.pod_name() != old

            wait_for(replaced, "the rollout", interval=0.05)
            assert [c["pod"] for c in real.status(cluster.node)["containers"]] == ["du"]
            assert_unchanged(app, before)
        release.uninstall()
        wait_for(lambda: not cluster.allocatable(RESOURCE), "the tickets to be withdrawn")
        assert_unchanged(app, before)
        assert app.file("shared") == "0"


def test_it_may_watch_for_forks_and_does_so_only_while_there_is_a_poller(cluster):
    with releases.daemonset(cluster, POOL):
        real.run_pods(cluster, pod("du", container(command=["/bin/threads", "poller:any:spin"])))
        real.wait_fork_watches(cluster.node, 1)
        cluster.delete_pods("du")
        real.wait_fork_watches(cluster.node, 0)


def test_scenario_4_two_daemons_overlap(cluster):
    with releases.daemonset(cluster, POOL) as first:
        app, before = run_mixed_pod(cluster)
        with releases.installed(cluster, "second", POOL) as second:
            wait_for(lambda: "waiting for the daemon" in second.log(), "the second to wait")
            assert second.get("/healthz")
            second.wait_ready()
            with pytest.raises(ApiError, match="/readyz: 503"):
                second.get("/readyz")
            first.uninstall()
            second.wait_ready()
            wait_for(lambda: cluster.allocatable(RESOURCE) == 256, "full capacity")
            assert_unchanged(app, before)
            cluster.delete_pods("du")
            # This pod uses the second daemon's sockets, which the first daemon left alone.
            run_mixed_pod(cluster)


@pytest.fixture(scope="class")
def release(cluster):
    with releases.daemonset(cluster, POOL) as installed:
        yield installed


class TestOneRelease:
    def test_it_has_three_capabilities_and_no_build_tools(self, cluster, release):
        def inside(script):
            return cluster.exec(release.pod_name(), "sh", "-c", script)

        assert int(inside("grep CapEff /proc/self/status").split()[1], 16) == (
            1 << 19 | 1 << 21 | 1 << 23  # SYS_PTRACE, SYS_ADMIN, SYS_NICE
        )
        assert inside("command -v cc gcc c++ pip; true") == ""
        packages = inside("ls /opt/nodeplugin/lib/*/site-packages").split()
        assert "grpc" in packages
        assert "grpc_tools" not in packages

    def test_metrics_and_commands_answer(self, cluster, release):
        assert "nodeplugin_ready 1" in release.get("/metrics")
        report = json.loads(cluster.exec(release.pod_name(), "nodeplugin", "status", "--json"))
        assert (report["ready"], report["problems"]) == (True, [])

    def test_the_alerts_name_metrics_that_exist(self, release):
        exported = set(re.findall(r"# TYPE (\S+)", release.get("/metrics")))
        named = set(re.findall(r"nodeplugin_\w+", str(alert_rules())))
        assert named
        assert named <= exported

    def test_scenario_24_with_no_webhook_the_daemon_refuses(self, cluster, release):
        cluster.create(pod("loose", container(cpu=None)))
        cluster.create(pod("half", container(cpu="500m")))
        assert "default/loose/app" in real.wait_event(cluster, "loose", "not Guaranteed")
        assert "default/half/app" in real.wait_event(cluster, "half", "fractional")
        cluster.delete_pods("loose", "half")

    def test_scenario_25_the_config_changes_three_times(self, cluster, release):
        def configure(name, cpus):
            # The config is passed as text, so that a version that does not parse gets past the
            # schema.
            text = json.dumps(f"pools: [{{name: {name}, cpus: {cpus}}}]")
            release.upgrade(f"--set-json=config={text}")
            release.refresh_volumes()

        daemon = release.pod_name()
        configure("first", "0")
        wait_for(lambda: pool_names(cluster) == ["first"], "the first version")
        configure("second", "[0")
        assert "is not YAML" in wait_for(
            lambda: real.problems(cluster.node).get("config"), "the report"
        )
        assert pool_names(cluster) == ["first"]
        configure("third", "0")
        wait_for(lambda: pool_names(cluster) == ["third"], "the third version")
        assert real.problems(cluster.node) == {}
        assert (release.pod_name(), release.restarts()) == (daemon, 0)
        assert "cannot read it" not in release.log()

    def test_scenario_5_the_runtime_restarts_twice(self, cluster, release):
        node = cluster.node
        node.stop(node.runtime.name)
        try:
            wait_for(lambda: not real.status(node)["ready"], "the daemon to notice")
            with pytest.raises(ApiError, match="/readyz: 503"):
                release.get("/readyz")
            assert cluster.allocatable(RESOURCE) == 256
        finally:
            node.start(node.runtime.name)
        node.restart(node.runtime.name)
        real.wait_ready(cluster)
        run_mixed_pod(cluster)
        assert not [event for event in cluster.events("du") if "both tried" in event]
        # The kernel lists both ends of a connection in the client's network namespace.
        sockets = cluster.exec(release.pod_name(), "cat", "/proc/net/unix").splitlines()
        assert sum(row.endswith("/nri.sock") for row in sockets) == 1
        assert release.restarts() == 0


def test_scenario_26_the_kubelet_has_another_root(cluster):
    root = "/run/data/kubelet"
    cluster.node.configure_kubelet({}, root_dir=root)
    try:
        with releases.daemonset(cluster, POOL) as release:
            missed = wait_for(
                lambda: real.problems(cluster.node).get("pod_resources"), "the report"
            )
            assert "/var/lib/kubelet/pod-resources" in missed
            assert "cannot check that the pools are reserved" in missed
            [app] = real.run_pods(cluster, pod("du"))
            assert app.cpuset() == CpuSet.parse("0-1")
            cluster.delete_pods("du")

            release.roll(f"kubeletDir={root}", timeout=90)
            assert real.problems(cluster.node) == {}
            [app] = real.run_pods(cluster, pod("du"))
            assert app.cpuset() == CpuSet.parse("0-1")
            assert cluster.node.sh("ls /var/lib/kubelet/device-plugins/nodeplugin*.sock")

            release.upgrade(f"devicePluginDir=/run/data/{'d' * 90}")
            wait_for(lambda: "is over 107 bytes" in release.newest_log(), "the daemon to refuse")
            assert (real.status(cluster.node)["ready"], len(release.pods())) == (True, 2)
    finally:
        cluster.node.configure_kubelet({})


def test_the_chart_serves_claims_and_holds_the_daemon_to_its_own_node(cluster):
    values = (POOL, "dra.enabled=true", "failClosed=true", "logFormat=json")
    with (
        releases.daemonset(cluster, *values) as release,
        claims.applied(cluster, claims.claim_template("pool")),
    ):
        [app] = real.run_pods(cluster, claims.claim_pod("du"))
        release.roll("logFormat=text", timeout=90)
        app.assert_untouched()
        assert real.restart_container(cluster, app).shared() == POOL_CPUS
        cluster.delete_pods("du")
        run_mixed_pod(cluster)
        assert (real.problems(cluster.node), "cannot" in release.log()) == ({}, False)

        token = cluster.exec(release.pod_name(), "cat", f"{SERVICE_ACCOUNT}/token")
        as_daemon = (
            "--kubeconfig=/dev/null",
            f"--server=https://{cluster.address}",
            f"--token={token}",
        )
        as_daemon += (f"--certificate-authority={certificates.AUTHORITY}",)
        [own] = cluster.api.get(f"{API}/resourceslices")["items"]
        own = {
            "apiVersion": claims.VERSION,
            "kind": "ResourceSlice",
            "metadata": {"name": "x"},
            "spec": own["spec"],
        }

        def create(**changes):
            manifest = json.dumps(own | {"spec": own["spec"] | changes})
            argv = (*as_daemon, "create", "--dry-run=server", "--validate=false", "-f", "-")
            return cluster.kubectl(*argv, stdin=manifest, check=False)

        assert "created" in create()
        for changes in ({"nodeName": "other"}, {"driver": "gpu.example.com"}):
            assert "may write only its own" in create(**changes)
