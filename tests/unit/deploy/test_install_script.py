"""The arguments of systemd/install. Each case stops before it touches the machine."""

import pytest

from testbed.shell import CHECKOUT, run


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--shared-cpu", "2"], 'unknown argument "--shared-cpu"'),
        (["--shared-cpus"], "--shared-cpus has no value"),
        (["--shared-cpus="], "--shared-cpus has no value"),
        (["--shared-cpus=2", "--config", "x"], "--config follows --shared-cpus; give only one"),
        (["--command-only", "--unit-only"], "--command-only takes no other flag"),
        (["--config=/no/such file"], '"/no/such file" is not a file'),
    ],
)
def test_bad_arguments_exit_2(args, words):
    done = run([CHECKOUT / "systemd/install", *args], check=False)
    assert done.returncode == 2
    assert words in done.stderr
