"""This module builds the guest's kernel and disks, which stay the same from run to run."""

import lzma
import re
import shutil
import sys
import tomllib
from pathlib import Path

from nodeplugin.version import __version__
from testbed import node_config
from testbed.flavours import Flavour
from testbed.guest import machine
from testbed.shell import CHECKOUT, ClusterError, run
from testbed.supplies import conda, debian
from testbed.supplies.cache import cached

VENV = "/opt/venv"
SOURCE = "/opt/nodeplugin"
PROGRAMS = "/usr/local/bin"
CNI_PLUGINS = "/opt/cni/bin"

_PACKAGES = (
    *("linux-image-cloud-amd64", "systemd-sysv", "udev", "dbus", "kmod", "containerd"),
    *("iproute2", "procps", "python3-venv", "libstdc++6", "lvm2", "mdadm", "e2fsprogs"),
    *("fdisk", "pciutils", "irqbalance", "sudo"),
)
_PYTHON = "3.13"  # This is the version in debian.STABLE.
_NEWEST_GLIBC = 41
_MASKED_UNITS = (
    *("getty.target", "timers.target", "e2scrub_reap.service", "lvm2-monitor.service"),
    *("systemd-logind.service", "systemd-firstboot.service", "ldconfig.service"),
    *("systemd-hwdb-update.service", "systemd-journal-catalog-update.service"),
    *("modprobe@.service", "systemd-binfmt.service", "proc-sys-fs-binfmt_misc.automount"),
    *("sys-kernel-config.mount", "sys-kernel-debug.mount", "sys-kernel-tracing.mount"),
    *("sys-fs-fuse-connections.mount", "systemd-random-seed.service", "systemd-sysusers.service"),
)
# Loading a module interrupts all sixteen CPUs again and again, which takes seconds.
_UNUSED_MODULES = ("button", "evdev", "crc32c_intel", "sha1_ssse3", "sha256_ssse3", "sha512_ssse3")
# This script replaces Debian's initramfs, which spends seconds of emulated time on finding a disk
# that never moves.
_INIT = """\
#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for module in /*.ko; do /busybox insmod $module; done
/busybox mount -t ext4 -o noatime /dev/vda /root
exec /busybox switch_root /root /sbin/init
"""
_COMMAND_SERVICE = f"""\
[Unit]
Wants=sys-subsystem-net-devices-{machine.CONTROL_NIC}.device
After=sys-subsystem-net-devices-{machine.CONTROL_NIC}.device

[Service]
Environment=HOME=/root LANG=C.UTF-8
ExecStartPre=ip address replace {machine.ADDRESS}/24 dev {machine.CONTROL_NIC}
ExecStartPre=ip link set {machine.CONTROL_NIC} up
ExecStartPre=ip route replace default via {machine.GATEWAY}
ExecStart=python3 -IS /opt/command_server.py {machine.ADDRESS} {machine.COMMAND_PORT}
IgnoreSIGPIPE=no
TasksMax=infinity
# This quota limits nothing, and only makes sure that one always exists. The kernel patches its own
# code when the first quota comes and when the last goes, and under emulation that can crash it.
CPUQuota=3200%
"""


def prepare(flavour: Flavour) -> Path:
    """Return a directory with vmlinuz, initrd, root.img and nvme.img."""
    if run(["uname", "-m"]).stdout.strip() != "x86_64":
        raise ClusterError("the guest can only be built on an x86-64 machine")
    debian.install("qemu-system-x86", "qemu-utils", "e2fsprogs", "fdisk")
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], "cryptography"]  # hack/demo needs cryptography.
    files = _files(__version__)

    def build(entry: Path) -> None:
        root = entry / "root"
        run(["cp", "--archive", _debian_root(flavour), root])
        _add_programs(root, flavour)
        _add_python(root, requirements)
        _configure(root, files)
        if flavour.kernel_suite:
            _replace_kernel(root, flavour.kernel_suite)
        kernel = next(root.glob("boot/vmlinuz-*"))
        _make_initrd(root, kernel.name.removeprefix("vmlinuz-"), entry / "initrd")
        shutil.move(kernel, entry / "vmlinuz")
        run(["mkfs.ext4", "-q", "-E", "lazy_itable_init=0", "-d", root, entry / "root.img", "8G"])
        shutil.rmtree(root)
        _make_nvme(entry / "nvme.img")

    recipe = (flavour, requirements, files, Path(__file__).read_text())
    return cached(f"guest-{flavour.kubernetes}", recipe, build)


def _debian_root(flavour: Flavour) -> Path:
    packages = _PACKAGES + flavour.runtime.packages
    return cached(
        "guest-debian",
        packages,
        lambda root: debian.bootstrap(debian.STABLE, "apt", packages, root),
    )


def _files(version: str) -> dict[str, str]:
    metadata = f"Metadata-Version: 2.1\nName: nodeplugin\nVersion: {version}\n"
    files = {
        "/etc/hostname": "testbed\n",
        "/etc/hosts": "127.0.0.1 localhost testbed\n",
        "/etc/resolv.conf": "",
        "/etc/modprobe.d/testbed.conf": "".join(f"blacklist {name}\n" for name in _UNUSED_MODULES),
        "/etc/machine-id": "1" * 32 + "\n",
        "/etc/fstab": f"{machine.NVME_DISK}p1 {machine.NVME_MOUNT} ext4 noatime 0 0\n",
        "/etc/systemd/system/testbed-commands.service": _COMMAND_SERVICE,
        "/opt/command_server.py": Path(__file__).with_name("command_server.py").read_text(),
        "/usr/local/bin/nodeplugin": node_config.launcher(f"{VENV}/bin/python", SOURCE),
        f"{SOURCE}/nodeplugin-{version}.dist-info/METADATA": metadata,
    }
    for name, mac in machine.MACS.items():
        link = f"[Match]\nMACAddress={mac}\n[Link]\nName={name}\n"
        files[f"/etc/systemd/network/10-{name}.link"] = link
    return files


def _configure(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
    units = root / "etc/systemd/system"
    for unit in _MASKED_UNITS:
        (units / unit).symlink_to("/dev/null")
    wanted = units / "multi-user.target.wants"
    (wanted / "containerd.service").unlink()  # containerd is started later, once it has a config.
    (wanted / "irqbalance.service").unlink()  # The tests that need irqbalance start it themselves.
    (wanted / "testbed-commands.service").symlink_to("../testbed-commands.service")


def _add_programs(root: Path, flavour: Flavour) -> None:
    programs = [conda.kubernetes(flavour.kubernetes) / "kubelet", *flavour.runtime.programs()]
    # This runc hides Debian's 1.1, which a test can uncover.
    for program in (*programs, conda.tools() / "runc"):
        shutil.copy(program, root / PROGRAMS.lstrip("/"))
    plugins = root / CNI_PLUGINS.lstrip("/")
    plugins.mkdir(parents=True)
    for plugin in ("bridge", "host-device", "host-local", "loopback"):
        shutil.copy(conda.cni_plugins() / plugin, plugins)


def _add_python(root: Path, requirements: list[str]) -> None:
    """Install the guest's Python packages.

    This machine's pip fetches them, since it knows the package index. The guest's Python compiles
    them.
    """
    packages = f"{VENV}/lib/python{_PYTHON}/site-packages"
    run(["chroot", root, "/usr/bin/python3", "-m", "venv", "--without-pip", VENV])
    platforms = ["manylinux2014", *(f"manylinux_2_{n}" for n in range(17, _NEWEST_GLIBC + 1))]
    run(
        [
            *(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"),
            *(f"--target={root}{packages}", f"--python-version={_PYTHON}", "--only-binary=:all:"),
            *(f"--platform={platform}_x86_64" for platform in platforms),
            *requirements,
        ]
    )
    run(["chroot", root, "/usr/bin/python3", "-m", "compileall", "-q", packages])


def _replace_kernel(root: Path, suite: str) -> None:
    next(root.glob("boot/vmlinuz-*")).unlink()
    tree = debian.unpacked(suite, "linux-image-cloud-amd64")
    shutil.copytree(tree / "boot", root / "boot", dirs_exist_ok=True)
    modules = next(tree.glob("lib/modules/*"))
    shutil.copytree(modules, root / "usr/lib/modules" / modules.name, symlinks=True)
    run(["chroot", root, "depmod", modules.name])


def _make_initrd(root: Path, release: str, target: Path) -> None:
    tree = target.with_suffix(".tree")
    for directory in ("dev", "root"):
        (tree / directory).mkdir(parents=True)
    shutil.copy(debian.busybox(), tree)
    needs = run(["chroot", root, "modprobe", "-aDS", release, "virtio_pci", "virtio_blk"]).stdout
    for number, name in enumerate(dict.fromkeys(re.findall(r"insmod /(\S+)", needs))):
        data = (root / name).read_bytes()
        (tree / f"{number}.ko").write_bytes(lzma.decompress(data) if name[-3:] == ".xz" else data)
    (tree / "init").write_text(_INIT)
    (tree / "init").chmod(0o755)
    run(["sh", "-ec", 'cd "$1"; find . | ./busybox cpio -o -H newc >"$2"', "sh", tree, target])
    shutil.rmtree(tree)


def _make_nvme(target: Path) -> None:
    run(["truncate", "--size=1G", target])
    run(["sfdisk", target], stdin="label: gpt\nstart=1MiB,size=256MiB\n" + "size=128MiB\n" * 3)
    run(["mkfs.ext4", "-qF", "-E", f"offset={2**20},lazy_itable_init=0", target, "256M"])
