"""A crowded pool on cgroup v2, with default settings."""

import pytest

from nodeplugin.host.cgroups import CAP_NAME
from testbed import wait_for
from tests import crowding, programs, real
from tests.reports import findings, report


def test_a_large_pod_is_held_to_its_share_for_as_long_as_a_small_one_waits(cluster):
    node = cluster.node
    with real.tidy(cluster), programs.reporting_daemon(cluster, {"sharedCpus": "2"}) as events:
        small, large = real.run_pods(
            cluster, crowding.tenant("small", 1), crowding.tenant("large", 16, cpu=4, poller=True)
        )
        assert "default/large/app: it crowds pool" in crowding.wait_held(large)
        wait_for(lambda: events("large").get("SharedCpusHeldBack"), "its Event")
        assert crowding.use([small, large], 6) == pytest.approx([0.5, 0.5], abs=0.1)
        assert crowding.cap(small) is None
        assert large.thread_cgroups()["poller"] == large.cgroup.name
        assert large.throttled() == [0, 0]

        top = {each["name"]: each for each in report(node, "top")["containers"]}
        assert top["default/large/app"]["heldTo"] >= 50
        assert top["default/large/app"]["sharedWaiting"] == pytest.approx(15.5, rel=0.1)
        assert top["default/small/app"]["heldTo"] is None
        assert not {"budget-cap", "exclusive-thread-capped"} & {*findings(report(node, "verify"))}
        assert cluster.exec("large", "echo", "an exec works") == "an exec works\n"

        cluster.delete_pods("small")
        wait_for(
            lambda: node.run("test", "-e", large.cgroup / CAP_NAME, check=False).returncode,
            "the cap to go",
        )
        assert node.read(large.cgroup / "cgroup.type").strip() == "domain"
        assert "held_back" not in real.problems(node)
        cluster.delete_pods()
