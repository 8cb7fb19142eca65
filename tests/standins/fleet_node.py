"""A daemon between stand-ins that is one node of a real cluster, as if under systemd."""

import contextlib
import tempfile
from pathlib import Path

from testbed import certificates, control_plane
from tests.machines import MEMORY, write
from tests.standins.preludes import in_a_fleet
from tests.standins.rig import Rig


class FleetNode(Rig):
    def __init__(self, root, cluster, name, namespace):
        super().__init__(root)
        self.name, self.wrap = name, lambda argv: cluster.namespace.enter(argv, as_child=True)
        kubeconfig = write(root / "kubeconfig", _kubeconfig(root, name))
        self._own = "--policy", f"--kubeconfig={kubeconfig}", f"--node-name={name}"
        self._own += (f"--namespace={namespace}",)

    def spawn(self, *args, prelude="", **options):
        return super().spawn(*self._own, *args, prelude=in_a_fleet(grace=2) + prelude, **options)


def _kubeconfig(root, name):
    certificate, key = root / "node.crt", root / "node.key"
    certificates.issue_client(f"CN=nodeplugin:node:{name},O=nodeplugin:nodes", certificate, key)
    return control_plane.kubeconfig(certificate, key)


@contextlib.contextmanager
def fleet_node(cluster, name, namespace, labels):
    cluster.create(
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}
    )
    with tempfile.TemporaryDirectory(prefix="rig-", dir=MEMORY) as root:
        node = FleetNode(Path(root).resolve(), cluster, name, namespace)
        try:
            yield node
        finally:
            node.close()
            print(log := node.log())
            cluster.kubectl("delete", "node", name, "--ignore-not-found")
    assert "Traceback" not in log
