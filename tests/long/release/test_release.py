"""What `hack/release` builds."""

import json
import re
import tarfile
import zipfile

import pytest
import yaml

from nodeplugin.version import __version__
from testbed.shell import CHECKOUT, run
from tests import service

NAME = f"nodeplugin-{__version__}"


def member(archive, name):
    with tarfile.open(archive) as opened:
        return opened.extractfile(name).read()


def test_it_holds_every_part_under_one_version(tmp_path):
    run([CHECKOUT / "hack/release", "--no-pull", f"--out={tmp_path}"])
    endings = ("-image.tar", "-py3-none-any.whl", "-yaml.tar.gz", ".cdx.json", ".tar.gz", ".tgz")
    checked = run(["sh", "-c", 'cd "$0" && sha256sum --check SHA256SUMS', tmp_path]).stdout
    assert checked.splitlines() == [f"{NAME}{ending}: OK" for ending in endings]
    image, wheel, plain, sbom, source, chart = (tmp_path / f"{NAME}{end}" for end in endings)

    config = json.loads(member(image, json.loads(member(image, "manifest.json"))[0]["Config"]))
    assert config["config"]["Labels"]["org.opencontainers.image.version"] == __version__
    assert yaml.safe_load(member(chart, "nodeplugin/Chart.yaml"))["appVersion"] == __version__
    assert f"nodeplugin:{__version__}".encode() in member(plain, f"{NAME}-yaml/daemon.yaml")
    assert "nodeplugin/setup/units/nodeplugin.service" in zipfile.ZipFile(wheel).namelist()
    assert member(source, f"{NAME}/systemd/nodeplugin.service").startswith(b"[Unit]")

    listed = {
        (c["name"].lower(), c.get("version")) for c in json.loads(sbom.read_text())["components"]
    }
    locked = re.findall(r"(?m)^(\S+)==(\S+) \\$", (CHECKOUT / "locks/run.txt").read_text())
    assert len(locked) > 10
    assert {*locked, ("nodeplugin", __version__)} <= {(n.replace("_", "-"), v) for n, v in listed}
    assert "libc6" in dict(listed)
    assert run([CHECKOUT / "hack/release", f"--out={tmp_path}"], check=False).returncode == 1


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_the_locks_serve_both_architectures(tmp_path, architecture, python):
    service.download_locked(tmp_path, architecture, python)
    assert architecture in next(tmp_path.glob("grpcio-*")).name
