"""`doctor` and a real kubelet agree on what `failCgroupV1` does."""

import contextlib

import pytest

from testbed import ClusterError, node_config, wait_for
from tests.reports import findings, report


@pytest.mark.parametrize("cluster", ["1.34-gates", "1.32"], indirect=True)
def test_doctor_tells_whether_the_kubelet_refuses_the_nodes_cgroups(cluster):
    node = cluster.node
    is_v1 = "cgroup2" not in node.sh("stat -fc %T /sys/fs/cgroup")

    def refusal():
        seen = report(node, "doctor", "--shared-cpus=0", "--kubelet-config", node_config.KUBELET)
        return findings(seen).get("kubelet-config-invalid", "")

    assert not refusal()
    logged = len(node.log("kubelet"))
    try:
        with contextlib.suppress(ClusterError) if is_v1 else contextlib.nullcontext():
            node.configure_kubelet({"failCgroupV1": True})
        assert ("failCgroupV1" in refusal()) == is_v1
        if is_v1:
            words = "not run on a host using cgroup v1"
            wait_for(lambda: words in node.log("kubelet")[logged:], "the kubelet's refusal")
    finally:
        node.configure_kubelet({})
