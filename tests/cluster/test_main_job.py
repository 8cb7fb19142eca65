"""The main job on a real kubelet and runtime. CPU 0 is the pool."""

import time

import pytest

from nodeplugin.cpuset import CpuSet
from testbed import RESOURCE, container, pod, wait_for
from tests import real
from tests.real import Running, run_pods, wait_event

POOL = CpuSet.parse("0")
CONFIG = {"sharedCpus": "0"}

pytestmark = pytest.mark.usefixtures("tidy")


def test_a_pod_waits_for_the_daemon_and_then_runs_on_both_kinds_of_cpu(cluster):
    wait_for(lambda: cluster.allocatable(RESOURCE) == 0, "a node with no tickets")
    locked_down = container(
        command=["/bin/threads", "poller:exclusive:spin", "chores:shared:spin"],
        env=[{"name": "OPENSHIFT_SHARED_CPUS", "value": "9"}],  # scenario 30
        securityContext={"runAsUser": 1234, "readOnlyRootFilesystem": True},
    )
    cluster.create(pod("mixed", locked_down))
    wait_event(cluster, "mixed", f"Insufficient {RESOURCE}")
    assert cluster.pod("mixed")["status"]["phase"] == "Pending"

    cluster.node.start_daemon("--shared-cpus", "0")
    mixed = Running(cluster, "mixed")
    exclusive = mixed.exclusive()
    mixed.wait_threads("poller", "chores")
    assert mixed.masks() == {"threads": exclusive, "poller": exclusive, "chores": POOL}
    assert sorted(entry for entry in mixed.environment() if "_CPUS=" in entry) == [
        f"EXCLUSIVE_CPUS={exclusive}",
        f"OPENSHIFT_ISOLATED_CPUS={exclusive}",
        "OPENSHIFT_SHARED_CPUS=0",
        "SHARED_CPUS=0",
    ]
    script = "id -u; cd /run/shared-cpus; cat shared exclusive pool; touch x 2>&- || echo read-only"
    seen = cluster.exec("mixed", "sh", "-c", script).split()
    assert seen == ["1234", "0", str(exclusive), "default", "read-only"]

    # Scenario 7: both CPUs are busy, which is twice what the kubelet's quota allows.
    _, before = mixed.ticks()
    wait_for(
        lambda: all(mixed.ticks()[1][name] > before[name] + 150 for name in ("poller", "chores")),
        "both threads to work",
    )
    assert mixed.quotas() == [None, None]
    assert mixed.throttled() == [0, 0]

    cluster.delete_pods()
    wait_for(lambda: not real.status(cluster.node)["containers"], "an empty ledger")
    assert cluster.node.sh("find /run/nodeplugin/tickets /run/nodeplugin/grants -type f") == ""


def test_copying_variables_and_annotations_gets_nothing(cluster):
    """Scenario 14."""
    real.start_daemon(cluster, CONFIG)
    variables = [{"name": n, "value": "0"} for n in ("SHARED_CPUS", "OPENSHIFT_SHARED_CPUS")]
    copy = container(
        mixed=False, env=variables, volumeMounts=[{"name": "v", "mountPath": "/run/shared-cpus"}]
    )
    annotations = {"nodeplugin.io/pool": "default", "nodeplugin.io/guard": "not even valid"}
    volumes = [{"name": "v", "emptyDir": {}}]
    [forger] = run_pods(cluster, pod("forger", copy, annotations=annotations, volumes=volumes))
    quotas = forger.quotas()
    assert quotas == ([100_000, 100_000] if cluster.flavour == "1.32" else [None, None])
    real.kill_daemon(cluster)
    real.start_daemon(cluster)
    assert (forger.cpuset(), forger.quotas()) == (forger.exclusive(), quotas)
    assert not [entry for entry in forger.environment() if entry.startswith("EXCLUSIVE_CPUS")]
    assert real.status(cluster.node)["containers"] == []


def test_a_container_without_exclusive_cpus_is_refused_with_the_reason(cluster):
    """Scenario 24, without the webhook."""
    real.start_daemon(cluster, CONFIG)
    burstable = container(cpu="200m")
    burstable["resources"]["requests"] = {"cpu": "100m"}
    cases = {
        "burstable": (burstable, "not Guaranteed"),
        "best-effort": (container(cpu=None), "not Guaranteed"),
        "fractional": (container(cpu="500m"), "request is fractional"),
    }
    for name, (spec, _) in cases.items():
        cluster.create(pod(name, spec))
    for name, (_, reason) in cases.items():
        assert f"default/{name}/app" in wait_event(cluster, name, reason)
        assert cluster.pod(name)["status"]["phase"] == "Pending"


def test_a_pool_that_the_kubelet_could_hand_out_is_never_offered(cluster):
    node, run_dir = cluster.node, "/run/nodeplugin-unreserved"
    wait_for(lambda: cluster.allocatable(RESOURCE) == 0, "a node with no tickets")
    node.start_daemon("--shared-cpus", "1", "--run-dir", run_dir)
    fix = 'set reservedSystemCPUs: "0-1"'
    wait_for(lambda: fix in (real.status(node, run_dir).get("reason") or ""), "the advice")
    assert fix in node.log("daemon")
    time.sleep(2.5)  # the kubelet reports its status every second
    assert not real.status(node, run_dir)["ready"]
    assert cluster.allocatable(RESOURCE) == 0


def test_an_init_container_gets_the_pool_with_a_warning(cluster):
    """Scenario 12. The app container, which did not ask, then takes over the exclusive CPU."""
    real.start_daemon(cluster, CONFIG)
    report = "cat /run/shared-cpus/shared; taskset -c 0-1 grep Cpus_allowed_list /proc/self/status"
    first = container("first", command=["sh", "-c", report])
    [app] = run_pods(cluster, pod("shapes", container(mixed=False), initContainers=[first]))
    shared, _, allowed = cluster.logs("shapes", "first").split()
    assert (shared, CpuSet.parse(allowed)) == ("0", app.exclusive() | POOL)
    assert app.cpuset() == app.exclusive()
    wait_for(lambda: "shapes/first: a kubelet restart" in cluster.node.log("daemon"), "the warning")
