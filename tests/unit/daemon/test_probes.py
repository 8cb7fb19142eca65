"""Asking whether the daemon is ready writes nothing, unless the run directory is in doubt."""

import os
from unittest import mock

import pytest

from nodeplugin.store.run_dir import RunDir
from tests.machines import write
from tests.standins.pages import get
from tests.standins.preludes import full_disk
from tests.standins.rig import RESOURCE


def test_probes_scrapes_and_status_write_nothing(rig, port):
    rig.start(None, f"--metrics-address=127.0.0.1:{port}").run()
    os.utime(grants := rig.run_dir / "grants", ns=(0, 0))
    assert [get(port, path)[0] for path in ("/readyz", "/standbyz", "/metrics")] == [200] * 3
    assert (rig.status()["ready"], grants.stat().st_mtime_ns) == (True, 0)


def test_a_failed_write_is_in_doubt_until_one_works_again(rig):
    gate = rig.start(prelude=full_disk(rig.root / "full")).kubelet.plugins[RESOURCE].gate
    write(rig.root / "full", "")
    assert "No space left" in gate("0")
    assert "No space left" in rig.status()["reason"]
    (rig.root / "full").unlink()
    assert (rig.status()["ready"], rig.problems()) == (True, {})


@pytest.mark.parametrize(
    ("blocks", "files", "seems_so"),
    [
        ((90, 40), (90, 40), True),
        ((0, 0), (0, 0), True),
        ((90, 3), (90, 40), False),
        ((90, 40), (90, 3), False),
    ],
)
def test_a_disk_that_fills_up_is_seen_without_a_write(tmp_path, blocks, files, seems_so):
    """Each pair is a total and what is free of it."""
    disk = os.statvfs_result((4096, 4096, *blocks, blocks[1], *files, files[1], 0, 255))
    with mock.patch("os.statvfs", return_value=disk):
        assert RunDir(tmp_path).seems_writable() == seems_so
