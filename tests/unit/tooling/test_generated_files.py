"""The committed locks and stubs, against their sources."""

import filecmp
import os
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from testbed.shell import CHECKOUT

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
WANTED = {"run": PROJECT["project"]["dependencies"], "build": PROJECT["build-system"]["requires"]}


@pytest.mark.parametrize("name", WANTED)
def test_a_lock_meets_the_projects_needs_with_hashes_and_names_no_index(name):
    lines = (CHECKOUT / f"locks/{name}.txt").read_text().replace("\\\n", "").splitlines()
    pins = [re.fullmatch(r"([\w-]+)==(\S+)[^/]*--hash=sha256:\w+", line) for line in lines]
    versions = dict(pin.groups() for pin in pins)
    for need in map(Requirement, WANTED[name]):
        assert versions[need.name.lower()] in need.specifier, "run hack/lock"


def test_the_committed_stubs_are_current(tmp_path):
    environment = os.environ | {"PYTHON": sys.executable}
    subprocess.run([CHECKOUT / "hack/generate-stubs", tmp_path], check=True, env=environment)
    fresh = sorted(path.name for path in tmp_path.iterdir())
    assert fresh == sorted(path.name for path in CHECKOUT.glob("nodeplugin/stubs/*_pb2.py*"))
    assert (
        filecmp.cmpfiles(tmp_path, CHECKOUT / "nodeplugin/stubs", fresh, shallow=False)[0] == fresh
    )
