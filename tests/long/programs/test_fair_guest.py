"""A borrower does not starve an ordinary pod. On two CPUs, both have only the reserved one."""

import pytest

from testbed import container, fixtures, pod, wait_for
from tests import crowding, real


@pytest.fixture(scope="module")
def cluster():
    with fixtures.only_cluster("1.34-gates") as running:
        yield running


@pytest.mark.parametrize("fairness", [False, True])
def test_an_ordinary_pod_gets_a_share_beside_a_busy_borrower(cluster, fairness):
    loop = container(
        cpu=None, mixed=False, command=["sh", "-c", "trap exit TERM; yes >/dev/null & wait"]
    )
    with real.tidy(cluster):
        real.start_daemon(cluster, {"sharedCpus": "unallocated", "fairness": fairness})
        [busy] = real.run_pods(cluster, crowding.tenant("borrower", 4))
        assert len(busy.shared()) == 1
        [ordinary] = real.run_pods(cluster, pod("ordinary", loop))
        assert ordinary.cpuset() == busy.shared()

        def ordinary_share():
            return crowding.use([ordinary, busy], 4)[0]

        if not fairness:
            assert ordinary_share() < 0.05
            return
        wait_for(lambda: ordinary_share() > 0.35, "the ordinary pod to get its share", 60)
        assert "default/borrower/app: it crowds" in real.problems(cluster.node)["held_back"]
        assert busy.throttled() == [0, 0]
        cluster.delete_pods("ordinary")
        wait_for(lambda: "held_back" not in real.problems(cluster.node), "the hold to end", 60)
