"""The command line of `hack/record-release`, which records this checkout as a release."""

import argparse

from tests.compatibility import RELEASES, flags, stored, surface
from tests.machines import write


def main():
    parser = argparse.ArgumentParser(
        prog="hack/record-release", description="Record this checkout for the compatibility tests."
    )
    parser.add_argument("name", help="of the new folder in tests/compatibility/releases")
    args = parser.parse_args()
    release = RELEASES / args.name
    if release.exists():
        parser.error(f"{release} exists, and a release's record never changes")
    lists = surface.collect() | {"flags-required": set(flags.required())}
    stored.record(release)
    for name, lines in lists.items():
        write(release / f"{name}.txt", "\n".join(sorted(lines)))
        print(f"{len(lines):5} {name}")


main()
