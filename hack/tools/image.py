"""Build the container image with buildah."""

import argparse
import ast
import os
import re
import shutil
import sys
from pathlib import Path

from nodeplugin.version import __version__
from testbed.shell import CHECKOUT, ClusterError, run, say
from testbed.supplies import debian

VERSION = __version__
TAG = f"localhost/nodeplugin:{VERSION}"
DEBIAN_BASE = f"localhost/nodeplugin-base:{debian.STABLE}"

_BASE_PACKAGES = ("python3-venv", "libstdc++6")


def build(
    tag: str = TAG, base: str | None = None, pull: bool = True, source: Path = CHECKOUT
) -> None:
    if not shutil.which("buildah"):
        debian.install("buildah")
    base = base or _usable_base(pull)
    say(f"building {tag} on {base}")
    run(
        [
            *("buildah", "build", "--layers", f"--tag={tag}", f"--build-arg=BASE={base}"),
            f"--build-arg=VERSION={VERSION}",
            # This isolation needs no OCI runtime, and works inside a container.
            "--isolation=chroot",
            *([] if pull else ["--pull-never"]),
            *_package_index_options(),
            source,
        ]
    )


def save(tag: str, archive: Path) -> None:
    """Write a file for `ctr images import` or `podman load`."""
    archive.unlink(missing_ok=True)  # buildah does not overwrite an archive.
    run(["buildah", "push", tag, f"docker-archive:{archive}:{tag}"])


def _usable_base(pull: bool) -> str:
    default: str = re.findall(r"ARG BASE=(\S+)", (CHECKOUT / "Containerfile").read_text())[0]
    if pull:
        if run(["buildah", "pull", "--policy=missing", default], check=False).returncode == 0:
            return default
        say(f"cannot pull {default}; using a base made from Debian's packages")
    if run(["buildah", "inspect", "--type=image", DEBIAN_BASE], check=False).returncode != 0:
        _make_debian_base()
    return DEBIAN_BASE


def _make_debian_base() -> None:
    if os.geteuid() != 0:
        raise ClusterError("making a base image needs root: use sudo, or name one with --base")
    say(f"making {DEBIAN_BASE} (first use only)")
    container = run(["buildah", "from", "scratch"]).stdout.strip()
    try:
        root = Path(run(["buildah", "mount", container]).stdout.strip())
        debian.bootstrap(debian.STABLE, "essential", _BASE_PACKAGES, root)
        # The files removed here describe this machine, and its apt settings may hold a proxy's
        # password.
        shutil.rmtree(root / "etc/apt")
        for name in ("hostname", "resolv.conf"):
            (root / "etc" / name).unlink(missing_ok=True)
        run(["buildah", "commit", container, DEBIAN_BASE])
    finally:
        run(["buildah", "rm", container])


def _package_index_options() -> list[str]:
    """Let the build's pip use the index and the authorities that this machine's pip uses."""
    listing = run([sys.executable, "-m", "pip", "config", "list"]).stdout
    settings = dict(line.split("=", 1) for line in listing.splitlines())

    def setting(name: str) -> str | None:
        found = (settings.get(f"{scope}.{name}") for scope in (":env:", "install", "global"))
        return next((ast.literal_eval(value) for value in found if value), None)

    options = []
    if index := setting("index-url"):
        options.append(f"--build-arg=PIP_INDEX_URL={index}")
    if authorities := setting("cert"):
        options += [f"--volume={authorities}:/run/pip.crt:ro", "--build-arg=PIP_CERT=/run/pip.crt"]
    return options


def add_base_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--base",
        metavar="IMAGE",
        help="the base image (the Containerfile's, else one made from Debian's packages)",
    )
    parser.add_argument("--no-pull", action="store_true", help="ask no registry for the base")


def main() -> int:
    parser = argparse.ArgumentParser(prog="hack/image", description=__doc__)
    parser.add_argument("--tag", default=TAG, help=f"the image's name ({TAG})")
    add_base_arguments(parser)
    parser.add_argument("--archive", type=Path, metavar="FILE", help="also save it as a tar file")
    args = parser.parse_args()
    try:
        build(args.tag, args.base, pull=not args.no_pull)
        if args.archive:
            save(args.tag, args.archive)
    except ClusterError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(args.tag)
    return 0


if __name__ == "__main__":
    sys.exit(main())
