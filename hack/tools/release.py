"""Build a release into one folder. Nothing is published."""

import argparse
import hashlib
import sys
import tarfile
from pathlib import Path

from testbed.shell import CHECKOUT, ClusterError, run, say
from testbed.supplies import conda
from tools import chart, image

NAME = f"nodeplugin-{image.VERSION}"


def build(out: Path, base: str | None, pull: bool) -> None:
    if out.exists() and any(out.iterdir()):
        raise ClusterError(f"{out} is not empty; remove it, or give another --out")
    if stale := [path.name for path, text in chart.generated().items() if path.read_text() != text]:
        raise ClusterError(f"{', '.join(stale)} is out of date; run hack/render")
    out.mkdir(parents=True, exist_ok=True)
    say("building the source archive, and the wheel from that")
    run([sys.executable, "-m", "build", f"--outdir={out}", CHECKOUT])
    run([conda.tools() / "helm", "package", chart.CHART, f"--destination={out}"])
    with tarfile.open(out / f"{NAME}-yaml.tar.gz", "w:gz") as archive:
        archive.add(chart.RENDERED, f"{NAME}-yaml")
    image.build(image.TAG, base, pull)
    image.save(image.TAG, saved := out / f"{NAME}-image.tar")
    say("listing what the image holds")
    run(
        [
            *("env", "SYFT_CHECK_FOR_APP_UPDATE=false", "SYFT_FILE_METADATA_SELECTION=none"),
            *(conda.syft(), "scan", f"docker-archive:{saved}"),
            *("--source-name=nodeplugin", f"--source-version={image.VERSION}"),
            f"--output=cyclonedx-json={out / NAME}.cdx.json",
        ]
    )
    sums = [f"{_checksum(path)}  {path.name}\n" for path in sorted(out.iterdir())]
    (out / "SHA256SUMS").write_text("".join(sums))


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(prog="hack/release", description=__doc__)
    default = CHECKOUT / "dist" / image.VERSION
    parser.add_argument("--out", type=Path, default=default, metavar="DIR", help="(dist/VERSION)")
    image.add_base_arguments(parser)
    args = parser.parse_args()
    try:
        build(args.out.absolute(), args.base, not args.no_pull)
    except (ClusterError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(*sorted(args.out.iterdir()), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
