"""The manifests in docs/examples, as a reader applies them."""

from contextlib import contextmanager

from testbed.guest import machine
from testbed.shell import CHECKOUT
from testbed.supplies import images

# The test cluster pulls nothing, and has its own name for the NIC.
_OURS = {
    "registry.example.com/dpdk": images.DPDK,
    "memcached:1.6": images.MEMCACHED,
    "busybox:1.37": images.BUSYBOX,
    "ens1f0": machine.NIC,
}


def text(name):
    manifest = (CHECKOUT / f"docs/examples/{name}.yaml").read_text()
    for theirs, ours in _OURS.items():
        manifest = manifest.replace(theirs, ours)
    return manifest


@contextmanager
def applied(cluster, name):
    cluster.kubectl("apply", "-f", "-", stdin=text(name))
    try:
        yield
    finally:
        cluster.kubectl("delete", "--grace-period=1", "-f", "-", stdin=text(name))
