"""What each release offered to other programs, and what it stored. See hack/record-release."""

from pathlib import Path

RELEASES = Path(__file__).parent / "releases"


def read_list(release, name):
    return (release / f"{name}.txt").read_text().splitlines()
