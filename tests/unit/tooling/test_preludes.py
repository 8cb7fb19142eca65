"""Every prelude still fits the product, even one that only a long test or a benchmark uses."""

import inspect
import subprocess
import sys

import pytest

from testbed.shell import CHECKOUT
from tests.standins import preludes

# Arguments for each function of the module. No prelude touches a file before the daemon runs.
ARGUMENTS = {
    "default_grace": [1],
    "failing_drift_check": ["trigger"],
    "failing_registration": ["trigger", "resource"],
    "full_disk": ["trigger"],
    "in_a_fleet": [1],
    "kernel": ["6.12"],
    "kill_after_each_tuning_step": ["marks"],
    "kill_in_a_move": ["trap"],
    "kill_in_setup": ["write_files", 1],
    "last_sweep": ["trigger"],
    "one_finding_each": [],
    "openshift_marker": ["marker"],
    "refusals_expire_after": [1],
    "slow_planning": ["sign"],
    "systemd_in_files": ["told", "bus"],
}
NAMES = [
    name
    for name, value in vars(preludes).items()
    if not name.startswith("_") and name != "daemon_program"
    if isinstance(value, str) or inspect.isfunction(value)
]


def run(prelude):
    command = [sys.executable, "-c", preludes.daemon_program(prelude), "--version"]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("name", NAMES)
def test_a_prelude_finds_what_it_patches(name):
    prelude = getattr(preludes, name)
    result = run(prelude if isinstance(prelude, str) else prelude(*ARGUMENTS[name]))
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("path", ["json.GONE", "json.JSONDecoder.gone", "json.gone.SECONDS"])
def test_a_patch_of_something_that_has_moved_fails(path):
    result = run(preludes._set(path, 1))
    assert (result.returncode, "gone" in result.stderr.lower()) == (1, True)
