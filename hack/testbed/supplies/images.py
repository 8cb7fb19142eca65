"""This module builds container images from Debian's packages, so nothing has to be pulled."""

import hashlib
import io
import json
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from testbed.shell import run
from testbed.supplies import debian
from testbed.supplies.cache import cached

BUSYBOX = "localhost/testbed/busybox:1"
DPDK = "localhost/testbed/dpdk:1"
MEMCACHED = "localhost/testbed/memcached:1"
OSLAT = "localhost/testbed/oslat:1"
PROGRAMS = "localhost/testbed/programs:1"
JAVA = "localhost/testbed/java:1"
OVS = "localhost/testbed/ovs:1"

_THREADS_SOURCE = Path(__file__).with_name("threads.c")
_DPDK_PACKAGES = ("dpdk-dev", "librte-net-null25", "librte-mempool-ring25")
_LIBRARIES = "usr/lib/x86_64-linux-gnu"
_DPDK_DRIVERS = [
    f"{_LIBRARIES}/dpdk/pmds-*/librte_{d}.so.*.*" for d in ("net_null", "mempool_ring")
]


def busybox_archive() -> Path:
    return _archive("image-busybox", BUSYBOX, _add_busybox)


def dpdk_archive() -> Path:
    return _archive("image-dpdk", DPDK, _add_dpdk)


def memcached_archive() -> Path:
    return _archive("image-memcached", MEMCACHED, _add_memcached)


def oslat_archive() -> Path:
    return _archive("image-oslat", OSLAT, _add_oslat)


def programs_archive() -> Path:
    """Return an image with valkey, HAProxy, nginx, wrk, gm (OpenMP) and gojq (Go)."""
    return _archive("image-programs", PROGRAMS, _add_small_programs)


def java_archive() -> Path:
    """Return an image with a JVM, and the JavaScript engine Rhino as a program for it."""
    return _archive("image-java", JAVA, _add_java)


def ovs_archive() -> Path:
    return _archive("image-ovs", OVS, _add_ovs)


def _add_busybox(root: Path) -> None:
    debian.install("gcc", "libc6-dev")
    for directory in ("bin", "etc", "tmp", "var/run"):
        (root / directory).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
    shutil.copy(debian.busybox(), root / "bin")
    for applet in set(run([debian.busybox(), "--list"]).stdout.split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    run(["gcc", "-O2", "-s", "-static", "-pthread", "-o", root / "bin/threads", _THREADS_SOURCE])


def _add_dpdk(root: Path) -> None:
    _add_busybox(root)
    _add_programs(root, _DPDK_PACKAGES, "usr/bin/dpdk-testpmd", *_DPDK_DRIVERS)


def _add_memcached(root: Path) -> None:
    """Add memcached to an image that has no shell."""
    _add_programs(root, ["memcached"], "usr/bin/memcached")


def _add_oslat(root: Path) -> None:
    _add_busybox(root)
    _add_programs(root, ["rt-tests"], "usr/bin/oslat")


def _add_small_programs(root: Path) -> None:
    _add_busybox(root)
    packages = ["valkey-server", "haproxy", "nginx", "wrk", "graphicsmagick", "gojq"]
    programs = [
        "usr/bin/valkey-*",
        "usr/sbin/haproxy",
        "usr/sbin/nginx",
        "usr/bin/wrk",
        "usr/bin/gm",
    ]
    data = ["usr/bin/gojq", "usr/lib/GraphicsMagick-*", "usr/share/GraphicsMagick-*"]
    _add_programs(root, packages, *programs, as_they_are=data)


def _add_java(root: Path) -> None:
    _add_busybox(root)
    home = "usr/lib/jvm/java-21-openjdk-amd64"
    programs = f"{home}/lib/jexec", f"{home}/lib/server/libjvm.so", f"{_LIBRARIES}/libz.so.1"
    data = [home, "etc/java-21-openjdk", "usr/share/java/js*.jar", "usr/share/java/rhino*.jar"]
    _add_programs(root, ["openjdk-21-jre-headless", "librhino-java"], *programs, as_they_are=data)
    (root / "bin/java").symlink_to(f"/{home}/bin/java")


def _add_ovs(root: Path) -> None:
    _add_busybox(root)
    packages = ["openvswitch-switch-dpdk", *_DPDK_PACKAGES[1:]]
    programs = ["usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk", "usr/sbin/ovsdb-server"]
    programs += [f"usr/bin/{name}" for name in ("ovsdb-tool", "ovs-vsctl", "ovs-appctl")]
    schema = "usr/share/openvswitch/vswitch.ovsschema"
    _add_programs(root, packages, *programs, *_DPDK_DRIVERS, as_they_are=[schema])


def _add_programs(
    root: Path, packages: Sequence[str], *patterns: str, as_they_are: Sequence[str] = ()
) -> None:
    """Add the files of `packages` that match `patterns`, with the libraries that they need.

    `as_they_are` are patterns of files and directories that need no library.
    """
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        source = Path(scratch)
        debian.bootstrap(debian.STABLE, "extract", packages, source)
        (source / "lib").symlink_to("usr/lib")
        (source / "lib64").symlink_to("usr/lib64")
        wanted = [f"/{path.relative_to(source)}" for each in patterns for path in source.glob(each)]
        loader = f"/{_LIBRARIES}/ld-linux-x86-64.so.2"
        listing = "".join(run(["chroot", source, loader, "--list", path]).stdout for path in wanted)
        # glibc opens libgcc by itself when a thread is cancelled, so no listing shows it.
        libraries = {*re.findall(r"(/\S+) (?:\(0x|=>)", listing), f"/{_LIBRARIES}/libgcc_s.so.1"}
        (root / "usr/lib").mkdir(parents=True)
        (root / "lib").symlink_to("usr/lib")
        if others := [path.relative_to(source) for p in as_they_are for path in source.glob(p)]:
            run(["env", f"--chdir={source}", "cp", "--archive", "--parents", *others, root])
        for path in {*wanted, *libraries}:
            _copy_with_links(source, root, path.lstrip("/"))


def _copy_with_links(source: Path, root: Path, path: str) -> None:
    """Copy a library and its links, so that it stays one file under all its names.

    DPDK aborts when it loads a driver twice.
    """
    real = (source / path).resolve().relative_to(source.resolve())
    for name in (real, path):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source / real, root / real)
    if not (root / path).is_symlink() and not (root / path).exists():
        (root / path).symlink_to(f"/{real}")


def _archive(name: str, tag: str, fill: Callable[[Path], None]) -> Path:
    def build(entry: Path) -> None:
        root = entry / "root"
        root.mkdir()
        fill(root)
        _pack(root, tag, entry / "image.tar")
        shutil.rmtree(root)

    recipe = (Path(__file__).read_text(), _THREADS_SOURCE.read_text())
    return cached(name, recipe, build) / "image.tar"


def _pack(root: Path, tag: str, target: Path) -> None:
    """Write `root` as a one-layer image in the format of `docker save`."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.add(root, arcname=".")
    digest = hashlib.sha256(layer.getvalue()).hexdigest()
    config = {
        "architecture": run(["dpkg", "--print-architecture"]).stdout.strip(),
        "os": "linux",
        "config": {"Cmd": ["/bin/threads"], "Env": ["PATH=/bin:/usr/bin:/usr/sbin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    members = {
        "layer.tar": layer.getvalue(),
        "config.json": json.dumps(config).encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    with tarfile.open(target, "w") as archive:
        for member, content in members.items():
            info = tarfile.TarInfo(member)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
