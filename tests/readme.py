"""The README's commands."""

import re

from testbed.shell import CHECKOUT

PLACES = ("In a clone", "In a clone on a node", "With kubectl", "On that node")


def blocks():
    """Return each block of commands, in order, with the place that its first line names."""
    found = re.findall(r"```sh\n# (.*?)\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)
    assert len(found) == (CHECKOUT / "README.md").read_text().count("```sh")
    assert all(place in PLACES for place, _ in found)
    return found
