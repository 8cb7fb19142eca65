"""`advise` on a real kubelet and runtime, which have a single exclusive CPU to give."""

import json

import pytest

from testbed import container, pod
from tests import programs, real
from tests.cluster.flavours import NEWER

pytestmark = [NEWER, pytest.mark.usefixtures("tidy")]


def advise(cluster):
    report = json.loads(cluster.node.nodeplugin("advise", "--duration=4s", "--json").stdout)
    [found] = report["containers"]
    return report, found


def run_threads(cluster, *threads, mixed=False):
    [app] = real.run_pods(
        cluster, pod("app", container(mixed=mixed, command=["/bin/threads", *threads]))
    )
    app.wait_threads(*(each.partition(":")[0] for each in threads))


# A thread in the mode `burst` works 30 ms in every 100, however long it waits for its CPU.
@pytest.mark.parametrize(
    ("threads", "hot", "demand"),
    [
        (("poller:any:spin", "logger:any:burst"), ["poller"], 30),
        (("logger:any:burst", "metrics:any:burst"), [], 60),
    ],
    ids=["beside-a-poller", "beside-each-other"],
)
def test_the_budget_is_within_a_tenth_of_the_true_demand(cluster, threads, hot, demand):
    run_threads(cluster, *threads)
    report, found = advise(cluster)
    assert found["budget"] == pytest.approx(demand, rel=0.1), found
    assert [each["name"] for each in found["hotThreads"]] == hot
    assert (found["name"], found["cpus"], found["suggestedCpus"]) == ("default/app/app", 1, 1)
    assert (report["freedCpus"], report["netCpus"]) == (0, -report["poolCpus"])
    assert "Do not adopt" in report["verdict"]


def test_short_lived_children_count(cluster):
    script = "while :; do sh -c 'i=0; while [ $i -lt 5000 ]; do i=$((i+1)); done'; done"
    real.run_pods(cluster, pod("app", container(mixed=False, command=["sh", "-c", script])))
    _, found = advise(cluster)
    assert found["housekeeping"][0]["name"] == "(short-lived)"
    assert 50 < found["housekeeping"][0]["demand"] <= 110  # other programs share its CPU


def test_a_mixed_container_is_told_that_its_request_fits(cluster):
    real.start_daemon(cluster, {"sharedCpus": "0"})
    run_threads(cluster, "poller:exclusive:spin", "logger:shared:idle", mixed=True)
    report, found = advise(cluster)
    assert (found["mixed"], found["requestFits"], found["resources"]) == (True, True, {})
    assert "Pools are in use here" in report["verdict"]


def test_a_saturated_valkey_has_one_hot_thread(cluster):
    valkey = programs.PROGRAMS["valkey"]
    programs.load(cluster, valkey)
    with programs.working(cluster, valkey, mixed=False):
        _, found = advise(cluster)
    assert [each["name"] for each in found["hotThreads"]] == ["valkey-server"]
    assert any(each["name"].startswith("bio_") for each in found["housekeeping"])
    assert found["budget"] <= 10
