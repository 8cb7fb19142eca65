"""Pools on two NUMA nodes. The kubelet, under single-numa-node, fills 4-7 and then 12-15."""

import json
import signal
from pathlib import Path

import pytest

from nodeplugin.cpuset import CpuSet
from testbed import container, node_config, pod, wait_for
from testbed.guest import image, machine
from testbed.runtime import CNI_CONFIG_DIR
from tests import real
from tests.machines import TWO_POOLS
from tests.real import Running, run_pods

NODE0, NODE1 = (CpuSet.parse(cpus) for cpus in machine.NUMA_CPUS.values())
POOL0, POOL1 = CpuSet.parse("2-3"), CpuSet.parse("10-11")

pytestmark = pytest.mark.usefixtures("tidy")


@pytest.fixture
def stacked_volume(cluster):
    """Mount a file system on LVM, on md, on two partitions of the NVMe disk, and yield its path."""
    partitions = " ".join(machine.NVME_SPARE_PARTITIONS[:2])
    cluster.node.sh(
        f"""
        mdadm --create /dev/md0 --run --level=0 --raid-devices=2 {partitions}
        vgcreate stack /dev/md0; lvcreate --yes --name top --size 8M stack
        mkfs.ext4 -q /dev/stack/top; mkdir -p /mnt/stack; mount /dev/stack/top /mnt/stack
        """
    )
    yield "/mnt/stack"
    cluster.delete_pods()
    cluster.node.sh("umount /mnt/stack; vgremove --yes stack; mdadm --stop /dev/md0")


@pytest.fixture
def vfio_resource(cluster):
    node, device = cluster.node, f"/sys/bus/pci/devices/{machine.SPARE_PCI}"
    group = node.sh(
        f"""
        modprobe vfio-pci; modprobe vfio_iommu_type1; echo vfio-pci >{device}/driver_override
        [ ! -e {device}/driver ] || echo {machine.SPARE_PCI} >{device}/driver/unbind
        echo {machine.SPARE_PCI} >/sys/bus/pci/drivers_probe
        basename $(realpath {device}/iommu_group)
        """
    ).strip()
    node.write("/run/vfio_plugin.py", Path(__file__).with_name("vfio_plugin.py").read_text())
    node.spawn("vfio", [f"{image.VENV}/bin/python", "/run/vfio_plugin.py", f"/dev/vfio/{group}"])
    yield "example.com/vf"
    node.end("vfio", signal.SIGKILL)


def test_each_container_gets_the_pool_near_it(cluster, vfio_resource, stacked_volume):
    node = cluster.node
    real.start_daemon(cluster, TWO_POOLS)
    wait_for(lambda: cluster.allocatable(vfio_resource), "the VFIO device")
    near = {
        "disk": "volume:/data/logs",
        "nic": f"nic:{machine.NIC}",
        "vfio": f"resource:{vfio_resource}",
    }
    cluster.create(
        pod(
            "node0",
            container("plain"),
            container("disk", volumeMounts=[{"name": "data", "mountPath": "/data"}]),
            container("nic"),
            container("vfio", limits={vfio_resource: 1}),
            annotations={f"nodeplugin.io/near.{name}": value for name, value in near.items()},
            volumes=[{"name": "data", "hostPath": {"path": stacked_volume}}],
        )
    )
    real.wait_event(cluster, "node0", "Started container plain")  # node 0 is full from here on
    group = {"nodeplugin.io/group": "du"}
    on_pool0 = {"nodeplugin.io/pool": "numa0"}
    cluster.create(
        pod("strict", annotations=on_pool0 | {"nodeplugin.io/required-topology": "numa"})
    )
    plain, leader = run_pods(
        cluster, pod("node1"), pod("leader", labels=group, annotations=on_pool0)
    )
    [member] = run_pods(cluster, pod("member", labels=group))

    def placed(running):
        return NODE0 if running.exclusive() <= NODE0 else NODE1, running.shared()

    found = {name: placed(Running(cluster, "node0", name)) for name in ("plain", *near)}
    assert found == {"plain": (NODE0, POOL0)} | dict.fromkeys(near, (NODE0, POOL1))
    assert placed(plain) == (NODE1, POOL1)
    assert placed(leader) == placed(member) == (NODE1, POOL0)
    refusal = real.wait_event(cluster, "strict", "numa0: not on the same NUMA node as CPU")
    assert "numa1: not listed" in refusal
    assert real.status(node)["problems"] == []

    # Scenario 8. With the daemon stopped, only what systemd was told can keep the quota away.
    node.signal_daemon(signal.SIGSTOP)
    node.run("systemctl", "daemon-reload")
    node.run("systemctl", "set-property", "--runtime", plain.cgroup.parent.name, "CPUWeight=40")
    quotas = plain.quotas()
    node.signal_daemon(signal.SIGCONT)
    assert quotas == [None, None]


def test_a_nic_inside_the_pod_pulls_it_and_a_recreated_pod_returns(cluster):
    node = cluster.node
    pools = [{"name": name, "cpus": cpu} for name, cpu in (("a", 2), ("b", 3), ("far", 10))]
    real.start_daemon(cluster, {"pools": pools})
    network = node_config.pod_network()
    network["name"] = "nic"
    network["plugins"] = [
        {"type": "host-device", "device": machine.NIC, "ipam": network["plugins"][0]["ipam"]}
    ]
    node.write(f"{CNI_CONFIG_DIR}/0.conflist", json.dumps(network))
    try:
        [owner] = run_pods(cluster, pod("owner", annotations={"nodeplugin.io/near": "nic:eth0"}))
        assert machine.NIC not in node.sh("ls /sys/class/net").split()
        assert (owner.exclusive() <= NODE0, str(owner.shared())) == (True, "10")
        cluster.delete_pods()
    finally:
        node.run("rm", f"{CNI_CONFIG_DIR}/0.conflist")

    real.control(node, "cordon", pool="a")
    assert run_pods(cluster, pod("sticky"))[0].file("pool") == "b"
    real.control(node, "uncordon", pool="a")
    cluster.delete_pods()
    real.kill_daemon(cluster)
    real.start_daemon(cluster)
    [sticky] = run_pods(cluster, pod("sticky"))  # with no history the pod would get pool a, by name
    assert (sticky.file("pool"), str(sticky.shared())) == ("b", "3")


def test_each_container_of_a_pod_gets_only_what_it_asked_for(cluster):
    """Scenarios 7, 11, 12b and 16a: one pool for the whole node, under single-numa-node."""
    real.start_daemon(cluster, {"sharedCpus": "2-3"})
    containers = container("a"), container("c", mixed=False), container("half", "500m", mixed=False)
    sidecar = container("b", restartPolicy="Always")
    cluster.create(pod("shapes", *containers, initContainers=[sidecar]))
    a, b, c, half = (Running(cluster, "shapes", name) for name in ("a", "b", "c", "half"))
    for mixed in (a, b):
        assert (mixed.shared(), mixed.quotas()) == (POOL0, [None, None])
        assert f"EXCLUSIVE_CPUS={mixed.exclusive()}" in mixed.environment()
    assert (c.cpuset(), c.quotas()[0], half.quotas()[0]) == (c.exclusive(), 100_000, 50_000)
    assert not [entry for entry in c.environment() if "_CPUS=" in entry]
    assert real.status(cluster.node)["problems"] == []
