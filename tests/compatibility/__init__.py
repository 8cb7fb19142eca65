"""Records of what each release offered to other programs and stored. See hack/record-release."""

import json
from pathlib import Path

RELEASES = Path(__file__).parent / "releases"
PREVIOUS = "89a1780"  # the only release to which this version can be rolled back


def read_list(release, name):
    return (release / f"{name}.txt").read_text().splitlines()


def load(path):
    return json.loads(path.read_text())
