"""This module runs hack/demo in the guest, on cgroup v2 and systemd and beside another kubelet."""

import sys
import time

from testbed import cgroups, flavours, lifecycle, manifests, workspace
from testbed.guest import image
from testbed.guest.node import GuestNode
from testbed.namespace import detached
from testbed.shell import CHECKOUT, ClusterError, say
from testbed.supplies import conda, images
from testbed.supplies.cache import CACHE

_LOG = "/var/log/testbed/demo.log"
_STATUS = "/run/demo-status"
# The guest's own kubelet has already set these sysctls to what the demo's kubelet would set. Other
# values make it visible if the demo's settings leak into the guest.
_MARK_SYSCTLS = "sysctl -q vm.overcommit_memory=0 kernel.panic=7 kernel.panic_on_oops=0"
_SETTINGS = f"""
sysctl vm.overcommit_memory kernel.panic kernel.panic_on_oops
cat /sys/fs/cgroup/cgroup.subtree_control /var/lib/kubelet/cpu_manager_state
pidof kubelet containerd
ip -brief link
ls /var/lib
ls -d /sys/fs/cgroup/{cgroups.NAME} {workspace.WORK} 2>&1 || true
"""


def play() -> None:
    workspace.require_root()
    flavour = flavours.find(flavours.HOST_FLAVOUR)
    needed = [conda.kubernetes(flavour.kubernetes), conda.tools(), images.busybox_archive()]
    entries = {path.relative_to(CACHE).parts[0] for path in needed + flavour.runtime.programs()}
    with lifecycle.boot(guest=True) as cluster:
        node = cluster.node
        assert isinstance(node, GuestNode)
        cluster.create(manifests.pod("bystander", manifests.container(mixed=False)))
        say("copying the checkout and the cache into the guest, which has no network")
        node.sync_code()
        node.copy_in(CHECKOUT, [CHECKOUT / "hack"], image.SOURCE)
        node.copy_in(
            CACHE, [path for name in entries for path in CACHE.glob(f"{name}*")], f"{CACHE}"
        )
        cluster.wait_running("bystander")
        node.sh(_MARK_SYSCTLS)

        def state() -> str:
            return f"{node.sh(_SETTINGS)}bystander: process {node.container_pid('bystander')}"

        before = state()
        say("running hack/demo in the guest")
        status = _run_demo(node)
        if (after := state()) != before:
            raise ClusterError(f"hack/demo changed the guest from:\n{before}\nto:\n{after}")
        say("hack/demo left the guest's settings, its kubelet and its pod as they were")
        if status:
            raise ClusterError(f"hack/demo exited with {status} in the guest")


def _run_demo(node: GuestNode) -> int:
    """Run the demo, relaying its output as it comes, and return its exit status."""
    settings = [f"NODEPLUGIN_VENV={image.VENV}", f"XDG_CACHE_HOME={CACHE.parent}"]
    script = f"{image.SOURCE}/hack/demo; echo $? >{_STATUS}"
    node.run(*detached(["env", *settings, "sh", "-c", script], _LOG))
    shown = 0
    while True:
        time.sleep(3)
        status = node.run("cat", _STATUS, check=False).stdout
        output = node.read(_LOG)
        sys.stdout.write(output[shown:])
        sys.stdout.flush()
        shown = len(output)
        if status:
            return int(status)
