"""The systemd unit, installed in the guest by the documented command."""

import json
from contextlib import contextmanager

from nodeplugin import names
from testbed import container, pod
from testbed.shell import CHECKOUT
from tests import real

CLONE = "/root/nodeplugin"
# It takes the daemon's privileges to serve: its threads are another user's, and must be moved.
DEMANDING_POD = pod(
    "du",
    container(
        cpu="2",
        command=["/bin/threads", "poller:exclusive:idle", "logger:shared:idle", "stray:any:idle"],
        limits={names.BUDGET_RESOURCE: "50"},
        securityContext={"runAsUser": 1000},
    ),
)


def show(node, key):
    return node.run(
        "systemctl", "show", "--value", f"--property={key}", "nodeplugin"
    ).stdout.strip()


@contextmanager
def installed(cluster, config, *flags, env=()):
    node = cluster.node
    node.sync_code()
    parts = ("systemd", "nodeplugin", "pyproject.toml", "README.md")
    node.copy_in(CHECKOUT, [CHECKOUT / part for part in parts], CLONE)
    node.write("/root/config.json", json.dumps(config))
    with real.tidy(cluster):
        try:
            install = [f"{CLONE}/systemd/install", "--config", "/root/config.json", *flags]
            node.run("env", *env, *install, timeout=900)
            real.wait_ready(cluster)
            yield
        finally:
            journal = node.run("journalctl", "--unit=nodeplugin", "--output=cat").stdout
            print(journal)  # pytest shows this after a failure
            node.run(f"{CLONE}/systemd/uninstall")
            node.run("rm", "-rf", CLONE, "/etc/nodeplugin", "/root/config.json")
    assert "Traceback" not in journal
    assert node.sh("ls /run/nodeplugin"), "stopping the unit emptied the run directory"
