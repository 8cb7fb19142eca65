"""The README's commands that need no node. tests/long/kubeadm has the others."""

import os

import pytest

from testbed import fixtures
from testbed.shell import CHECKOUT, run
from testbed.supplies import debian
from tests import readme

USER = 54321
# The user and its right to sudo exist only in this mount namespace.
AS_A_READER = f"""
cp -a /etc "$0/etc" && mount --bind "$0/etc" /etc
useradd --uid {USER} --home-dir "$0/clone" --no-create-home --no-log-init reader
echo 'Defaults env_keep += "PIP_* *_proxy *_PROXY SSL_CERT_* XDG_CACHE_HOME"
reader ALL=NOPASSWD: ALL' >/etc/sudoers.d/reader
cd "$0/clone"
exec setpriv --reuid {USER} --regid {USER} --clear-groups sh -ec "$1"
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="making a user needs root")
def test_a_user_with_sudo_can_follow_them_in_a_fresh_clone(short_path):
    fixtures.shut_down()
    debian.install("sudo")
    clone = short_path / "clone"
    run(["git", "clone", CHECKOUT, clone])
    run(["chown", "-R", f"{USER}:{USER}", short_path])
    lines = (
        line
        for place, text in readme.blocks()
        if place == "In a clone"
        for line in text.splitlines()
    )
    script = "\n".join(line for line in lines if "hack/test" not in line)
    clean = "env", "-u", "PYTHONPATH", "unshare", "--mount", "--propagation=private"
    said = run([*clean, "sh", "-ec", AS_A_READER, short_path, script], timeout=1800).stdout
    assert "/run/shared-cpus/pool:default" in said
    assert run(["find", clone, "!", "-uid", str(USER)]).stdout == ""
