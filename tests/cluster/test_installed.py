"""The package as users get it, away from the checkout. tests/long/kubeadm covers `setup`."""

import json
import sys

from testbed import pod, wait_for
from testbed.namespace import KUBECONFIG
from testbed.shell import run
from tests import fleet, real
from tests.installing import package_source
from tools import chart


def test_the_installed_commands_run_the_main_job_and_report_it(cluster, tmp_path):
    """The package is installed from a git URL on one flavour, and from a wheel on the others."""
    source = package_source("git" if cluster.flavour == "1.32" else "wheel", tmp_path)
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"])
    programs = tmp_path / "venv/bin"
    pip = sys.executable, "-m", "pip", "--python", programs / "python"
    run([*pip, "install", "--no-compile", source])
    flags = "--shared-cpus=0", "--fleet", "--namespace=default", f"--kubeconfig={KUBECONFIG}"
    plugin = ["sh", "-c", "PATH=$0:$PATH kubectl nodeplugin pods --json", programs]

    cluster.kubectl("apply", "-f", str(chart.RENDERED / "crds.yaml"))
    try:
        with real.tidy(cluster):
            cluster.node.spawn("daemon", [programs / "nodeplugin", "run", *flags])
            [mixed] = real.run_pods(cluster, pod("mixed"))
            assert (str(mixed.shared()), mixed.file("pool")) == ("0", "default")
            wait_for(lambda: fleet.reported(cluster).get("containers"), "its report")
            assert fleet.reported(cluster)["runtime"] in ("containerd", "cri-o")
            assert '"mixed"' in json.dumps(json.loads(cluster.run(plugin).stdout))
    finally:
        cluster.kubectl("delete", "-f", str(chart.RENDERED / "crds.yaml"))
        cluster.kubectl("delete", "leases", "--all")
