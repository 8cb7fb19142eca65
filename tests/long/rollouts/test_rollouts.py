"""Upgrades of the chart on the host's node, while pods come and go. CPU 0 is the pool."""

import functools
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed import container, fixtures, pod, wait_for
from tests import claims, real, releases
from tests.compatibility import PREVIOUS
from tools import image

POOL = "config.sharedCpus=0"
SAFEST = "dra.enabled=true", "failClosed=true"
RELEASES = {"0.1.0": "bce1cbb", "0.2.0": "89a1780"}
# A container starts on its exclusive CPU, and gets the wider mask only if its cpuset has the pool.
REPORT = [
    *("sh", "-c"),
    "cat /run/shared-cpus/shared; taskset -c 0-1 grep Cpus_allowed_list /proc/self/status",
]


@pytest.fixture(scope="module")
def cluster():
    with fixtures.only_cluster("1.34-gates") as running:
        yield running


@pytest.fixture(scope="module")
def old_charts(cluster, tmp_path_factory):
    """Return a function that loads a release's image under a tag, and returns its chart."""

    @functools.cache
    def load(version, tag):
        releases.export_source(RELEASES[version], source := tmp_path_factory.mktemp("release"))
        releases.build_and_load(cluster, f"{releases.REPOSITORY}:{tag}", source=source)
        return source / "daemonset"

    return load


@pytest.mark.parametrize(
    ("version", "values", "manifest"),
    [
        ("0.1.0", (), pod("du")),
        ("0.2.0", (), pod("du")),
        ("0.2.0", (*SAFEST, "dra.resource=openshift.io/shared-cpus"), pod("du")),
        ("0.2.0", SAFEST, pod("du")),
        ("0.2.0", SAFEST, claims.claim_pod("du")),
    ],
    ids=["0.1.0", "0.2.0", "0.2.0-by-name", "0.2.0-ticket", "0.2.0-claim"],
)
def test_a_release_is_upgraded_under_a_running_pod(cluster, old_charts, version, values, manifest):
    # Until the next release, the checkout has the latest one's version, and so the same image tag.
    tag = RELEASES[version] if version == image.VERSION else version
    pinned, unpinned = ([f"image.tag={tag}"], ["image.tag="]) if tag != version else ([], [])
    real.forget_tickets(cluster)
    cluster.kubectl("delete", "deviceclasses", "--all")  # no old release has left any
    old = POOL, *values, *pinned
    with (
        real.tidy(cluster),
        releases.installed(cluster, "nodeplugin", *old, source=old_charts(version, tag)) as release,
        claims.applied(cluster, claims.claim_template("pool")),
    ):
        release.wait_ready()
        real.wait_ready(cluster)
        [app] = real.run_pods(cluster, manifest)
        release.roll(*unpinned)
        assert "standing by" in release.log()
        app.assert_untouched()
        app = real.restart_container(cluster, app)
        assert (str(app.shared()), app.file("shared")) == ("0", "0")
        assert real.status(cluster.node)["problems"] == []
        if RELEASES[version] == PREVIOUS and not values:  # a rollback goes one release back
            release.roll_back()
            app.assert_untouched()
            assert str(real.restart_container(cluster, app).shared()) == "0"
            assert real.status(cluster.node)["problems"] == []
        cluster.delete_pods("du")


def test_a_new_daemon_whose_config_does_not_load_stops_the_rollout(cluster):
    with releases.daemonset(cluster, POOL) as release:
        old = release.pod_name()
        release.upgrade("config.sharedCpus=999", "logFormat=json")
        wait_for(lambda: "standing by" in release.newest_log() and len(release.pods()) == 2, "it")
        [new] = {f"{releases.NAMESPACE}/{p['metadata']['name']}" for p in release.pods()} - {old}
        real.wait_event(cluster, new, "Readiness probe failed")
        assert str(real.run_pods(cluster, pod("du"))[0].shared()) == "0"
        assert [releases.is_ready(cluster.pod(name)) for name in (old, new)] == [True, False]


def test_twenty_rollouts_cost_no_pod_of_either_kind(cluster):
    done, outcomes = threading.Event(), []

    def job(name, manifest):
        spec = {
            "backoffLimit": 0,
            "template": {"spec": manifest["spec"] | {"restartPolicy": "Never"}},
        }
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}

    def ended(name):
        pods = cluster.api.get(f"/api/v1/pods?labelSelector=job-name={name}")["items"]
        return next((p for p in pods if p["status"]["phase"] in ("Succeeded", "Failed")), None)

    def churn():
        """Run Jobs until the rollouts end, one at a time because the node has one exclusive CPU."""
        kinds = pod("x", container(command=REPORT)), claims.claim_pod("x", command=REPORT)
        for number, manifest in enumerate(itertools.cycle(kinds)):
            if done.is_set():
                return
            cluster.create(job(name := f"job-{number}", manifest))
            found = wait_for(lambda name=name: ended(name), f"{name} to end", 180)
            status, pod_name = found["status"], found["metadata"]["name"]
            print(name, cluster.events(pod_name))
            worked = status["phase"] == "Succeeded"
            outcomes.append(cluster.logs(pod_name).split() if worked else (name, status))
            cluster.api.call(
                "DELETE",
                f"/apis/batch/v1/namespaces/default/jobs/{name}?propagationPolicy=Background",
            )

    template = claims.claim_template("pool")
    with releases.daemonset(cluster, POOL) as release, claims.applied(cluster, template):
        with ThreadPoolExecutor(1) as thread:
            churning = thread.submit(churn)
            try:
                for number in itertools.count(1):
                    release.roll(f"--set-string=podAnnotations.round={number}")
                    if churning.done() or min(number, len(outcomes)) >= 20:
                        break
            finally:
                done.set()
        churning.result()
        print(f"{number} rollouts, {len(outcomes)} pods")
        assert [each for each in outcomes if each != ["0", "Cpus_allowed_list:", "0-1"]] == []
        assert len(outcomes) >= 20
