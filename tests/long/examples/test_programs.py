"""The examples that need only one exclusive CPU. CPU 0 is the pool."""

import re

import pytest

from testbed import fixtures, wait_for
from testbed.supplies import images
from tests import claims, examples, programs, real

pytestmark = pytest.mark.usefixtures("tidy")


@pytest.fixture(scope="module")
def cluster():
    with fixtures.only_cluster("1.34") as running, claims.applied(running, claims.CLASS):
        yield running


@pytest.mark.parametrize("name", ["dpdk-ticket", "dpdk-claim"])
def test_testpmd_forwards_on_its_exclusive_cpu_alone(cluster, name):
    cluster.node.load_dpdk_image()
    claims.start_daemon(cluster, {"sharedCpus": "0"})
    with examples.applied(cluster, name):
        app = real.Running(cluster, "testpmd")
        wait_for(lambda: re.search(r"Rx-pps: +[1-9]", cluster.logs("testpmd")), "packets")
        masks = app.masks()
        assert masks.pop(next(thread for thread in masks if "worker" in thread)) == app.exclusive()
        assert set(map(str, masks.values())) == {"0"}
        assert app.quotas() == [None, None]


def test_the_first_examples_poller_gets_its_cpu(cluster):
    real.start_daemon(cluster, {"sharedCpus": "0"})
    with examples.applied(cluster, "poller"):
        app = real.Running(cluster, "poller")
        programs.wait_on(app, app.shared(), ["sleep"])
        assert programs.on(app, app.exclusive()) == ["sha1sum"]


def test_memcacheds_worker_is_pinned_by_name(cluster):
    cluster.node.load_image(images.memcached_archive())
    real.start_daemon(cluster, {"sharedCpus": "0"})
    with examples.applied(cluster, "pinned-by-name"):
        app = real.Running(cluster, "memcached")

        def is_placed():
            masks = app.masks()
            return (masks.pop("mc-worker", None), set(masks.values())) == (
                app.exclusive(),
                {app.shared()},
            )

        wait_for(is_placed, "its threads to be placed")
