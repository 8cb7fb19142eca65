"""This module installs Debian packages on this machine, or unpacks those of another release."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from testbed.shell import ClusterError, run, say
from testbed.supplies.cache import cached

STABLE = "trixie"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
# This machine's apt needs these settings to use its mirror, which may be behind a proxy or be a
# dated snapshot.
_MIRROR_SETTINGS = (
    "Acquire::http::Proxy",
    "Acquire::https::Proxy",
    "Acquire::Check-Valid-Until",
    "Acquire::Check-Date",
)


def install(*packages: str) -> None:
    """Install whichever of `packages` this machine lacks."""
    if not shutil.which("apt-get"):
        raise ClusterError("the test cluster needs Debian or Ubuntu: apt-get was not found")
    query = ["dpkg-query", "--show", "--showformat=${Package}=${db:Status-Status}\\n"]
    states = run([*query, *packages], check=False).stdout.split()
    if missing := [name for name in packages if f"{name}=installed" not in states]:
        say(f"installing {', '.join(missing)}")
        apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=300"]
        run([*apt, "update"], check=False)  # One broken third-party source must not stop us.
        run([*apt, "install", "--yes", "--no-install-recommends", *missing])


def bootstrap(suite: str, variant: str, packages: Sequence[str], root: Path) -> None:
    """Fill `root` from a Debian release, with the archive's signatures checked."""
    install("mmdebstrap", "debian-archive-keyring")
    settings = run(["apt-config", "dump", *_MIRROR_SETTINGS]).stdout
    run(
        [
            *("unshare", "--mount"),  # An interrupted run must not leave /dev mounted in the cache.
            "mmdebstrap",
            "--mode=root",
            f"--variant={variant}",
            f"--keyring={KEYRING}",
            f"--include={','.join(packages)}",
            *(f"--aptopt={line}" for line in settings.splitlines()),
            "--dpkgopt=path-exclude=/usr/share/doc/*",
            "--dpkgopt=path-exclude=/usr/share/locale/*",
            "--dpkgopt=path-exclude=/usr/share/man/*",
            suite,
            root,
            *_configured_mirror(),
        ]
    )


def unpacked(suite: str, *packages: str) -> Path:
    """Return a tree that holds `packages` and their dependencies, unpacked but not set up."""
    return cached(
        f"{packages[0]}-{suite}", packages, lambda root: bootstrap(suite, "extract", packages, root)
    )


def busybox() -> Path:
    return unpacked(STABLE, "busybox-static") / "usr/bin/busybox"


def _configured_mirror() -> list[str]:
    """Return this machine's Debian mirror. Ubuntu has none, so mmdebstrap uses its default."""
    listing = run(["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"])
    return listing.stdout.split()[:1]
