"""This module states the guest's hardware, and builds the QEMU command that provides it.

Tests may rely on the constants here.
"""

from pathlib import Path

NUMA_CPUS = {0: "0-7", 1: "8-15"}  # CPUs 2N and 2N+1 are the threads of one core.
RESERVED_CPUS = "0-3,8-11"

# These three devices are on NUMA node 1.
NVME_PCI = "0000:81:00.0"
NIC_PCI = "0000:82:00.0"
# This second NIC has an IOMMU group of its own, so a test can bind it to vfio-pci.
SPARE_PCI = "0000:83:00.0"

NVME_DISK = "/dev/nvme0n1"
NVME_MOUNT = "/mnt/nvme"  # Partition 1 is mounted here.
# These partitions are free for LVM and md.
NVME_SPARE_PARTITIONS = ("/dev/nvme0n1p2", "/dev/nvme0n1p3", "/dev/nvme0n1p4")
NIC = "numa1"  # This NIC carries no traffic, so a test may move it into a pod.

CONTROL_NIC = "control"
MACS = {CONTROL_NIC: "52:54:00:00:00:01", NIC: "52:54:00:00:00:02", "spare": "52:54:00:00:00:03"}
TAP = "guest"
GATEWAY = "10.213.1.1"
ADDRESS = "10.213.1.2"
COMMAND_PORT = 7000

_KERNEL_ARGUMENTS = (
    "console=ttyS0 quiet rw intel_iommu=on iommu=pt oops=panic panic=-1 "
    # The remaining arguments save emulated time, or keep the kernel from taking a starved CPU for a
    # broken one.
    "mitigations=off nowatchdog no_timer_check tsc=reliable cryptomgr.notests audit=0 "
    "init_on_alloc=0 lsm=capability norandmaps rcupdate.rcu_cpu_stall_suppress=1 "
    "udev.children_max=2"
)


def qemu_command(image: Path, disks: Path, more_arguments: str) -> list[str]:
    """Return the QEMU command that runs the guest.

    `image` holds the kernel, and `disks` holds the writable layers over the disk images.
    """
    options = [
        ("-machine", "q35,sata=off,smbus=off,i8042=off,vmport=off"),
        ("-accel", "tcg,thread=multi"),
        # Nehalem is the oldest model that DPDK accepts, and newer ones are slower to emulate.
        ("-cpu", "Nehalem"),
        ("-smp", "16,sockets=2,cores=4,threads=2"),
        ("-m", "6G"),
        ("-display", "none"),
        ("-serial", "stdio"),
        ("-kernel", f"{image}/vmlinuz"),
        ("-initrd", f"{image}/initrd"),
        ("-append", f"{_KERNEL_ARGUMENTS} {more_arguments}"),
        ("-device", "intel-iommu,intremap=off"),
        ("-device", "virtio-rng-pci,bus=pcie.0"),
        ("-device", "virtio-blk-pci,bus=pcie.0,drive=root,num-queues=1"),
        ("-netdev", f"tap,id=control,ifname={TAP},script=no,downscript=no"),
        ("-device", f"virtio-net-pci,bus=pcie.0,netdev=control,romfile=,mac={MACS[CONTROL_NIC]}"),
        ("-device", "pxb-pcie,id=far,bus=pcie.0,bus_nr=0x80,numa_node=1"),
    ]
    for node, cpus in NUMA_CPUS.items():
        options.append(("-object", f"memory-backend-ram,id=memory{node},size=3G"))
        options.append(("-numa", f"node,nodeid={node},cpus={cpus},memdev=memory{node}"))
    for disk in ("root", "nvme"):
        options.append(("-drive", f"if=none,id={disk},cache=unsafe,file={disks}/{disk}.qcow2"))
    far_devices = [
        "nvme,drive=nvme,serial=testbed",
        f"virtio-net-pci,romfile=,mac={MACS[NIC]}",
        f"virtio-net-pci,romfile=,mac={MACS['spare']}",
    ]
    for slot, device in enumerate(far_devices):
        options.append(("-device", f"pcie-root-port,id=port{slot},bus=far,chassis={slot + 1}"))
        options.append(("-device", f"{device},bus=port{slot}"))
    words = (word for pair in options for word in pair)
    # A panic ends QEMU, so that nothing waits for a dead guest.
    return ["qemu-system-x86_64", "-nodefaults", "-no-reboot", *words]
