"""Device locality on sysfs trees laid out as the kernel's are, and through the daemon."""

import os

import pytest

from nodeplugin.host.devices import DeviceNode, Devices
from tests.machines import CAPTURES, TWO_POOLS, capture_sysfs, write
from tests.standins.rig import cpuset, eventually
from tests.standins.runtime import RefusedError

ADDRESS = "0000:81:00.0"
MOUNTS = """\
20 1 8:1 / / rw - ext4 /dev/sda1 rw
21 20 259:1 / /mnt/part rw shared:1 - ext4 /dev/nvme0n1p1 rw
22 20 253:0 / /mnt/my\\040stack rw - xfs /dev/mapper/vg-top rw
23 20 0:40 / /mnt/btrfs rw - btrfs /dev/mapper/vg-top rw
24 21 0:41 / /mnt/part/tmp rw - tmpfs tmpfs rw
"""


def lay_out_devices(sysfs):
    def link(name, target):
        (sysfs / name).parent.mkdir(parents=True, exist_ok=True)
        (sysfs / target).mkdir(parents=True, exist_ok=True)
        (sysfs / name).symlink_to(sysfs / target)

    pci, block = f"devices/pci0000:80/{ADDRESS}", "devices/virtual/block"
    subsystem = "devices/virtual/nvme-subsystem/nvme-subsys0"
    write(sysfs / pci / "numa_node", 1)
    link(f"bus/pci/devices/{ADDRESS}", pci)
    link(f"kernel/iommu_groups/7/devices/{ADDRESS}", pci)
    link("class/net/eth1", f"{pci}/virtio2/net/eth1")
    link("class/net/bond0", "devices/virtual/net/bond0")
    link("devices/virtual/net/bond0/lower_eth1", f"{pci}/virtio2/net/eth1")
    link("class/net/lo", "devices/virtual/net/lo")
    link(f"{subsystem}/nvme0", f"{pci}/nvme/nvme0")
    link("dev/char/240:0", f"{pci}/nvme/nvme0")
    link("dev/block/259:1", f"{subsystem}/nvme0n1/nvme0n1p1")
    write(sysfs / subsystem / "nvme0n1/nvme0n1p1/partition", 1)
    link(f"{block}/md0/slaves/nvme0n1p1", f"{subsystem}/nvme0n1/nvme0n1p1")
    link(f"{block}/dm-0/slaves/md0", f"{block}/md0")
    link("dev/block/253:0", f"{block}/dm-0")
    link("class/block/dm-0", f"{block}/dm-0")
    write(sysfs / block / "dm-0/dm/name", "vg-top")
    return sysfs


def test_every_kind_of_device_leads_to_its_node(tmp_path):
    devices = Devices(lay_out_devices(tmp_path), write(tmp_path / "mountinfo", MOUNTS))
    resource, variable = "intel.com/sriov-a", "PCIDEVICE_INTEL_COM_SRIOV_A"
    found = [
        devices.pci(ADDRESS),
        devices.pci("81:00.0"),
        devices.nic("eth1", None),
        devices.nic("bond0", None),
        devices.resource(resource, {variable: f"{ADDRESS},0000:ff:00.0"}, []),
        devices.resource(resource, {}, [DeviceNode("/dev/vfio/7", False, "511:0")]),
        devices.resource(resource, {}, [DeviceNode("/dev/nvme0", False, "240:0")]),
        devices.volume("/raw", {}, [DeviceNode("/raw", True, "253:0")]),
        *(
            devices.volume("/data/x", {"/data": source, "/dat": "/"}, [])
            for source in ("/mnt/part/a", "/mnt/my stack", "/mnt/btrfs")
        ),
    ]
    assert found == [{1}] * 11
    unknown = [
        devices.pci("0000:ff:00.0"),
        devices.nic("lo", None),
        devices.resource(resource, {variable: f"../../../devices/pci0000:80/{ADDRESS}"}, []),
        devices.volume("/data", {"/data": "/mnt/part/tmp"}, []),
        devices.volume("/elsewhere", {"/data": "/mnt/part"}, []),
    ]
    assert unknown == [set()] * 5


def test_captured_nics_agree_with_their_devices(tmp_path):
    checked = 0
    for sysfs in [lay_out_devices(tmp_path), *map(capture_sysfs, CAPTURES)]:
        for file in sysfs.glob("devices/pci*/**/numa_node"):
            for nic in [*file.parent.glob("net/*"), *file.parent.glob("virtio*/net/*")]:
                if (sysfs / "class/net" / nic.name).exists():
                    assert Devices(sysfs).nic(nic.name, None) == {int(file.read_text())}, nic
                    checked += 1
    assert checked


def run_when_looked_up(rig, pod, **options):
    def attempt():
        try:
            return rig.run(pod, **options)
        except RefusedError as refusal:
            if "still looking up" not in str(refusal):
                raise

    return eventually(attempt)


def test_near_pulls_a_container_and_unknown_locality_refuses_only_when_required(rig):
    lay_out_devices(rig.sysfs)
    rig.start(TWO_POOLS)
    pod = rig.pod(near="nic:eth1")
    rig.runtime.event("RunPodSandbox", pod=pod)
    assert cpuset(run_when_looked_up(rig, pod)) == "4-5,10-11"
    assert cpuset(run_when_looked_up(rig, rig.pod(near="nic:lo"), exclusive="6")) == "2-3,6"
    assert "nic:lo" in rig.problems()["unknown_locality"]
    with pytest.raises(RefusedError, match="locality of nic:lo is unknown"):
        run_when_looked_up(rig, rig.pod(near="nic:lo", required_topology="numa"), exclusive="7")


def test_a_stalled_lookup_holds_up_nobody(rig):
    stalled = lay_out_devices(rig.sysfs) / f"bus/pci/devices/{ADDRESS}/numa_node"
    stalled.unlink()
    os.mkfifo(stalled)
    pod = rig.start(TWO_POOLS).pod(near=f"pci:{ADDRESS}")
    with pytest.raises(RefusedError, match="still looking up"):
        rig.run(pod)
    assert cpuset(rig.run(pod, "7", name="other", mixed=False)) == "7"
    assert cpuset(rig.run(exclusive="6")) == "2-3,6"
    stalled.write_text("1\n")
    assert cpuset(run_when_looked_up(rig, pod)) == "4-5,10-11"


def test_a_device_can_be_on_any_bus(tmp_path):
    parent = write(tmp_path / "devices/pci0000:80/0000:81:00.0/numa_node", 1).parent
    for bus, name in (("auxiliary", "ice.sf.2"), ("mdev", "83b8f4f2-509f-382f-3c1e-e6bfe0fa1001")):
        (parent / name).mkdir()
        (tmp_path / "bus" / bus / "devices").mkdir(parents=True)
        (tmp_path / "bus" / bus / "devices" / name).symlink_to(parent / name)
        assert Devices(tmp_path).resource("a.io/b", {"PCIDEVICE_A_IO_B": name}, []) == {1}
    assert (
        Devices(tmp_path).resource("a.io/b", {"PCIDEVICE_A_IO_B": "*,..,../devices"}, []) == set()
    )
