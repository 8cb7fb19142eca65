"""A ticket's blocker, against stand-ins. tests/cluster shows that it stops a real container."""

import json
from base64 import b64encode
from pathlib import Path

import pytest

from nodeplugin import names
from nodeplugin.stubs import deviceplugin_pb2 as api
from tests.machines import TWO_POOLS, write
from tests.standins.rig import RESOURCE, cpuset, eventually

# The device that release 0.2.0 gave to ticket 7 under --fail-closed.
RELEASED_DEVICE = "nodeplugin.io/shared-cpus=ticket-742f1cde-7"


def could_start(container):
    """Tell whether the kernel would take the container's mounts."""
    sources = {mount.destination: Path(mount.source) for mount in container.mounts}
    directory = sources[names.TICKET_MOUNT]
    inner = sources.get(names.BLOCKER_MOUNT)
    fits = not inner or (inner.is_dir() and (directory / names.BLOCKER_FOLDER).is_dir())
    return directory.is_dir() and fits


def test_by_default_and_with_no_cdi_only_the_daemons_answer_lets_a_ticket_start(rig):
    rig.cdi_is_on = False
    plugin = rig.start().kubelet.plugins[RESOURCE]
    app = rig.allocated(rig.container(), 7)
    rig.remove(rig.run_dir / "tickets")  # as a reboot does
    assert (plugin.gate("7"), could_start(app)) == (None, False)
    # On a folder that is missing, crun would make a file and mount the blocker there.
    assert (Path(app.mounts[0].source) / names.BLOCKER_FOLDER).is_dir()
    rig.runtime.run(app)
    assert (could_start(app), rig.files(app)["shared"], rig.cdi_dir.exists()) == (
        True,
        "2-3",
        False,
    )
    assert (rig.restart(), rig.problems()) == ([], {})
    assert cpuset(rig.run(exclusive="6")) == "2-3,6"  # one that was admitted with no blocker


def test_its_device_exists_only_while_a_daemon_hears_the_runtime(rig):
    [device] = rig.start().kubelet.plugins[RESOURCE].allocate("7").devices
    source = Path(device.host_path)
    eventually(source.is_char_device)
    rig.runtime.close()
    eventually(lambda: not source.exists())
    rig.runtime.listen()
    rig.runtime.accept()
    eventually(source.is_char_device)
    rig.kill()
    assert not source.exists()


def test_crio_gets_no_device_and_a_container_that_it_serves_is_unblocked_too(rig):
    rig.runtime.name = "cri-o"
    assert not rig.start().kubelet.plugins[RESOURCE].allocate("7").devices
    pod = rig.pod()
    pod.annotations["cpu-shared.crio.io/app"], pod.runtime_handler = "enable", "performance"
    app = rig.allocated(rig.container(pod), 7)
    rig.runtime.create(app)
    assert (could_start(app), cpuset(app)) == (True, "4-5")


def test_a_container_with_a_claim_and_a_ticket_loses_both_blockers(rig, dra):
    cdi_id = dra.start(TWO_POOLS).prepared("du", "numa0")
    app = rig.runtime.run(rig.inject(rig.allocated(rig.container(), 7), cdi_id))
    assert (could_start(app), rig.files(app)["pool"]) == (True, "numa0")


def test_it_can_be_switched_off_under_pods_that_have_a_blocker(rig):
    blocked = rig.start().allocated(rig.container(), 7)
    rig.kill()
    rig.spawn("--no-fail-closed")
    rig.runtime.accept()
    rig.wait_ready()
    answer = rig.kubelet.plugins[RESOURCE].allocate("8")
    assert (len(answer.mounts), len(answer.devices)) == (1, 0)
    assert could_start(rig.runtime.run(blocked))
    eventually((rig.run_dir / names.DAEMON_LINK).exists)


@pytest.mark.parametrize("flags", [(), ("--no-fail-closed",)])
def test_a_ticket_that_an_older_release_blocked_through_cdi_restarts_after_a_reboot(rig, flags):
    answer = api.AllocateReply.Container(cdi_devices=[{"name": RELEASED_DEVICE}])
    entry = {"AllocResp": b64encode(answer.SerializeToString()).decode()}
    checkpoint = rig.kubelet.plugin_dir / "kubelet_internal_checkpoint"
    write(checkpoint, json.dumps({"Data": {"PodDeviceEntries": [entry]}}))
    plugin = rig.start(None, *flags).kubelet.plugins[RESOURCE]
    assert (plugin.gate("7"), plugin.gate("8"), len(list(rig.cdi_dir.iterdir()))) == (None, None, 1)
    eventually((rig.run_dir / names.DAEMON_LINK).exists)
    app = rig.inject(rig.container(ticket=7), RELEASED_DEVICE)
    assert not could_start(app)
    assert (could_start(rig.runtime.run(app)), rig.files(app)["shared"]) == (True, "2-3")
