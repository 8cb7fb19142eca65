"""`setup` as users get it: by the README's commands, from a wheel, and from a git URL."""

import re
import sys

import pytest

from testbed.guest import image
from testbed.shell import run
from tests import examples, readme, real, service
from tests.installing import package_source

HOME = "/home/reader"
USER = f"""
echo 'reader:*:1000:1000::{HOME}:/bin/sh' >>/etc/passwd
echo 'reader:*:1000:' >>/etc/group
printf 'Defaults env_keep += "PIP_*"\\nreader ALL=NOPASSWD: ALL\\n' >/etc/sudoers.d/reader
"""
# This script runs a command on a terminal, and answers yes to its question.
AT_A_TERMINAL = 'echo y | script -qec "$0" /dev/null'


def test_a_user_with_sudo_can_follow_the_readme(cluster, tmp_path):
    node, said = cluster.node, ""
    node.sh(USER)
    service.copy_clone(node, HOME)
    node.run("chown", "-R", "reader:", HOME)
    with service.without_the_launcher(node, tmp_path) as variables:
        reader = "env", "-C", HOME, *variables, "setpriv", "--reuid=reader", "--regid=reader"
        try:
            for place, text in readme.blocks():
                for line in text.splitlines():
                    if place.endswith("node"):
                        argv = *reader, "--clear-groups", "sh", "-c", AT_A_TERMINAL, line
                        said += node.run(*argv, timeout=1200).stdout
                    elif place == "With kubectl":
                        name = "".join(re.findall(r"docs/examples/(\S+)\.yaml", line))
                        line = line.replace(f"docs/examples/{name}.yaml", "-")
                        cluster.run(["sh", "-c", line], stdin=name and examples.text(name))
        finally:
            print(said)
            cluster.delete_pods()
            node.run("nodeplugin", "setup", "--undo", "--yes", check=False, timeout=900)
            node.sh(f"{HOME}/systemd/uninstall; rm -r {HOME} /etc/sudoers.d/reader")
            node.sh("sed -i /^reader:/d /etc/passwd /etc/group")
    assert "Make these changes?" in said
    assert "default/poller/app" in said


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_sets_a_node_up_from_any_environment(cluster, tmp_path, way):
    node, venv = cluster.node, f"/opt/from-{way}"
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile"
    run([*pip, f"--target={tmp_path}/site-packages", package_source(way, tmp_path)])
    node.run("python3", "-m", "venv", "--without-pip", venv)
    [theirs] = node.sh(f"echo {image.VENV}/lib/*/site-packages").split()
    ours = theirs.replace(image.VENV, venv)
    node.copy_in(tmp_path, [tmp_path / "site-packages"], ours.rpartition("/")[0])
    node.write(f"{ours}/dependencies.pth", theirs)
    setup = f"{venv}/bin/python", "-m", "nodeplugin", "setup", "--yes"
    try:
        node.run(*setup, timeout=900)
        real.wait_ready(cluster)
        assert f"{venv}/bin/python" in service.show(node, "ExecStart")
    finally:
        node.run(*setup, "--undo", timeout=900)
