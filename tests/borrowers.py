"""Pods that borrow, pods that take their cores, and the checks on them, for the guest."""

import signal

from nodeplugin.cpuset import CpuSet
from testbed import container, pod, wait_for
from tests import real

# One thread has pinned itself to the pool, and the daemon puts another there.
THREADS = ["/bin/threads", "poller:exclusive:tick", "pinned:shared:tick", "chores:any:idle"]


def borrower(name, pool):
    wishes = {"nodeplugin.io/pool": pool, "nodeplugin.io/housekeeping": "chores"}
    return pod(name, container(command=THREADS), annotations=wishes)


def wait_on_their_pools(apps):
    for app in apps:
        wait_for(
            lambda app=app: (
                {app.masks().get(name) for name in ("pinned", "chores")} == {app.shared()}
            ),
            f"the threads of {app.pod} to be on its pool",
        )


def owners(name, sizes, apps):
    """Return a pod with an owner of each size. At once, each prints its CPUs and the borrowers'."""
    files = [f"/host{app.cgroup}/cpuset.cpus.effective" for app in apps]
    script = f"cat /sys/fs/cgroup/cpuset.cpus {' '.join(files)}; exec threads"
    mounts = [{"name": "cgroups", "mountPath": "/host/sys/fs/cgroup", "readOnly": True}]
    containers = (
        container(f"owner{n}", str(size), False, ["sh", "-c", script], volumeMounts=mounts)
        for n, size in enumerate(sizes)
    )
    return pod(
        name, *containers, volumes=[{"name": "cgroups", "hostPath": {"path": "/sys/fs/cgroup"}}]
    )


def assert_alone_from_the_start(cluster, manifest, apps, reserved):
    """Run the owners, and check that no borrower had a CPU of their cores as they started."""
    name = manifest["metadata"]["name"]
    cluster.create(manifest)
    cluster.wait_running(name, timeout=600)
    exclusive = [app.exclusive() for app in apps]
    for each in manifest["spec"]["containers"]:

        def printed(container_name=each["name"]):
            lines = cluster.logs(name, container_name).split()
            return len(lines) > len(apps) and lines

        own, *cpusets = map(CpuSet.parse, wait_for(printed, "what it saw")[: len(apps) + 1])
        cores = CpuSet.of(cpu ^ sibling for cpu in own for sibling in (0, 1)) - reserved
        for cpuset, theirs in zip(cpusets, exclusive, strict=True):
            assert cpuset - theirs, (own, cpuset)
            assert not (cpuset - theirs) & cores, (own, cpuset)


def assert_no_thread_strayed(apps):
    for app in apps:
        app.assert_untouched()
        assert app.masks()["poller"] == app.cpus_seen("poller") == app.exclusive()
        assert not app.cpus_seen("pinned") & app.exclusive()
        assert app.masks()["pinned"] == app.masks()["chores"] == app.shared()


def end_keeper(node):
    node.end("keeper", signal.SIGKILL)


def places(node):
    return [pool["borrowed"] for pool in real.status(node)["pools"]]
