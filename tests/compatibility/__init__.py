"""What each release offered to other programs, and what it stored. See hack/record-release.

This package imports `nodeplugin` modules by their released names, as other programs do.
"""

from pathlib import Path

RELEASES = Path(__file__).parent / "releases"


def read_list(release, name):
    return (release / f"{name}.txt").read_text().splitlines()
