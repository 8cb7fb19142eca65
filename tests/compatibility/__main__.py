import argparse

from tests.compatibility import RELEASES, flags, python_names, read_list, stored, surface
from tests.compatibility.scenario import fresh_rig
from tests.machines import write


def main():
    parser = argparse.ArgumentParser(
        prog="hack/record-release", description="Record this checkout for the compatibility tests."
    )
    parser.add_argument("name", help="of the new folder in tests/compatibility/releases")
    parser.add_argument(
        "public",
        nargs="*",
        metavar="MODULE[:NAME]",
        help="public from this release on, beside what earlier releases list",
    )
    args = parser.parse_args()
    release = RELEASES / args.name
    if release.exists():
        parser.error(f"{release} exists, and a release's record never changes")
    earlier = (line for each in RELEASES.glob("*/") for line in read_list(each, "python-public"))
    public = {*earlier, *args.public}
    lists = surface.collect() | {
        "flags-required": set(flags.required()),
        "python-public": public,
        "python-names": set(python_names.collect(public)),
    }
    with fresh_rig() as rig:
        stored.record(rig, release)
    for name, lines in lists.items():
        write(release / f"{name}.txt", "\n".join(sorted(lines)))
        print(f"{len(lines):5} {name}")


main()
