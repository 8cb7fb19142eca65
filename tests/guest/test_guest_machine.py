"""Checks that the guest is the machine that the other guest tests take it for."""

import json
from pathlib import PurePath

from testbed import Cluster
from testbed.flavours import FLAVOURS
from testbed.guest import machine


def test_the_guest_is_what_we_claim(cluster: Cluster) -> None:
    node = cluster.node

    def sysfs(path: str) -> str:
        return node.read(f"/sys/{path}").strip()

    assert [sysfs(f"devices/system/node/node{n}/cpulist") for n in (0, 1)] == ["0-7", "8-15"]
    assert sysfs("devices/system/cpu/cpu9/topology/thread_siblings_list") == "8-9"
    assert sysfs("devices/system/cpu/cpu9/topology/package_cpus_list") == "8-15"

    for address in (machine.NVME_PCI, machine.NIC_PCI, machine.SPARE_PCI):
        assert sysfs(f"bus/pci/devices/{address}/numa_node") == "1"
    disk = node.sh(f"findmnt --noheadings --output SOURCE {machine.NVME_MOUNT}").strip()
    assert machine.NVME_PCI in node.sh(f"realpath /sys/class/block/{PurePath(disk).name}")
    assert machine.NIC_PCI in node.sh(f"realpath /sys/class/net/{machine.NIC}")
    node.sh("modprobe --dry-run vfio-pci; command -v lvcreate; command -v mdadm")

    assert node.read("/proc/1/comm") == "systemd\n"
    assert node.sh("stat --file-system --format %T /sys/fs/cgroup") == "cgroup2fs\n"
    kubelet = json.loads(cluster.api.text("GET", f"/api/v1/nodes/{node.name}/proxy/configz"))
    expected = {
        "cgroupDriver": "systemd",
        "cpuManagerPolicy": "static",
        "reservedSystemCPUs": "0-3,8-11",
        "topologyManagerPolicy": "single-numa-node",
    }
    assert {key: kubelet["kubeletconfig"][key] for key in expected} == expected
    version = FLAVOURS[cluster.flavour].kubernetes
    assert node.sh("kubelet --version").startswith(f"Kubernetes v{version}.")
