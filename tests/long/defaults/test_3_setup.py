"""`setup` with no flag, on a node as kubeadm leaves it. It spoils the guest, so it is last."""

import re

from testbed import pod
from testbed.guest import kubeadm
from testbed.shell import CHECKOUT
from tests import real

POWER_CUTS = 10


def test_a_bare_pod_is_back_with_its_pool_after_each_power_cut(cluster):
    node = cluster.node
    kubeadm.join(cluster)
    node.sync_code()
    cluster.kubectl("delete", "deviceclasses", "--all")  # the chart has left them
    cluster.create(pod("du"))
    done = node.run("nodeplugin", "setup", "--yes", check=False, timeout=900)
    print(said := done.stdout + done.stderr)
    [file] = set(re.findall(r"kubectl\s+apply\s+-f\s+(\S+\.yaml)", said))
    cluster.kubectl("apply", "-f", str(CHECKOUT / file))
    assert done.returncode == 0

    app = real.Running(cluster, "du")
    assert real.status(node)["way"]["servedAs"] == "dra"
    node.run("sync")
    for restarts in range(1, POWER_CUTS + 1):
        node.power_cut()
        app = real.after_a_reboot(cluster, app)
        assert app.shared()
        assert f"SHARED_CPUS={app.shared()}" in app.environment()
        assert real.container_state(cluster, "du")["restartCount"] <= restarts
    assert real.status(node)["problems"] == []
