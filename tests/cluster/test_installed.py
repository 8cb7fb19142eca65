"""The package as users get it, away from the checkout."""

import subprocess
import sys

from testbed import pod
from testbed.shell import CHECKOUT
from tests import real


def run(*argv):
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_installed_command_runs_the_main_job(cluster, tmp_path):
    """From a wheel on one flavour, and from a git URL on the other."""
    source = f"git+{CHECKOUT.as_uri()}"
    if cluster.flavour != "1.32":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, CHECKOUT)
        [source] = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", source)

    with real.tidy(cluster):
        cluster.node.spawn("daemon", [python.with_name("nodeplugin"), "run", "--shared-cpus", "0"])
        [mixed] = real.run_pods(cluster, pod("mixed"))
        assert (str(mixed.shared()), mixed.file("pool")) == ("0", "default")
