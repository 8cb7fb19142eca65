"""The systemd unit, installed in the guest by the documented command."""

import json
import sys
from contextlib import contextmanager

from nodeplugin import names
from testbed import container, pod
from testbed.shell import CHECKOUT, run
from tests import real

CLONE = "/root/nodeplugin"
PROGRAM = "/usr/local/bin/nodeplugin"
# Serving this pod takes the daemon's privileges: its threads are another user's, and must be moved.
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


def copy_clone(node, target, source=CHECKOUT):
    parts = ("systemd", "nodeplugin", "locks", "pyproject.toml", "README.md")
    node.copy_in(source, [source / part for part in parts], target)


def download_locked(directory, architecture, python="3.13", source=CHECKOUT):
    platforms = (f"--platform=manylinux{tag}_{architecture}" for tag in ("2014", "_2_28"))
    locks = (f"--requirement={path}" for path in source.glob("locks/*.txt"))
    pip = sys.executable, "-m", "pip", "download", "--require-hashes", "--only-binary=:all:"
    run([*pip, f"--dest={directory}", f"--python-version={python}", *platforms, *locks])


@contextmanager
def without_the_launcher(node, scratch):
    """Set the testbed's launcher aside for a real installation, and yield pip's environment.

    The guest has no network, so its pip gets wheels from a folder.
    """
    download_locked(scratch / "wheels", "x86_64")
    node.copy_in(scratch, [scratch / "wheels"], "/opt")
    node.run("mv", PROGRAM, f"{PROGRAM}.testbed")
    try:
        yield ["PIP_NO_INDEX=1", "PIP_FIND_LINKS=/opt/wheels"]
    finally:
        node.run("mv", f"{PROGRAM}.testbed", PROGRAM)


@contextmanager
def installed(cluster, config, *flags, env=(), source=CHECKOUT):
    node = cluster.node
    node.sync_code()
    copy_clone(node, CLONE, source)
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
            node.run(f"{CLONE}/systemd/uninstall", "--force")
            node.run("rm", "-rf", CLONE, "/etc/nodeplugin", "/root/config.json")
    assert "Traceback" not in journal
    assert node.sh("ls /run/nodeplugin"), "stopping the unit emptied the run directory"
