"""This module fetches the programs that conda-forge builds and Debian does not."""

import asyncio
import tempfile
from pathlib import Path

from testbed.shell import ClusterError
from testbed.supplies.cache import CACHE, cached


def kubernetes(version: str) -> Path:
    """Return the directory with the kubelet, the control plane and kubectl."""
    specs = [f"kubernetes-{part} {version}.*" for part in ("node", "server", "client")]
    return _environment(f"kubernetes-{version}", specs) / "bin"


def tools() -> Path:
    """Return the directory with etcd, runc and helm."""
    return _environment("tools", ["etcd", "runc", "cni-plugins", "kubernetes-helm"]) / "bin"


def crun() -> Path:
    return _environment("crun", ["crun"]) / "bin/crun"


def syft() -> Path:
    return _environment("syft", ["syft"]) / "bin/syft"


def cni_plugins() -> Path:
    return tools().parent / "lib/cni"


def _environment(name: str, specs: list[str]) -> Path:
    def build(prefix: Path) -> None:
        try:
            asyncio.run(_install(specs, prefix))
        except Exception as error:  # The errors of rattler share no narrower base class.
            raise ClusterError(f"cannot install {specs} from conda-forge: {error}") from error

    return cached(name, specs, build)


async def _install(specs: list[str], prefix: Path) -> None:
    import rattler  # The import is late, because a machine with a full cache does not need rattler.

    with tempfile.TemporaryDirectory(dir=CACHE, prefix=".downloads-") as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=CACHE / "conda-index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=Path(downloads), show_progress=False)
