"""Claims while the cluster is upgraded to Kubernetes 1.36, against stand-ins."""

import grpc
import pytest

from tests.claims import capacity
from tests.standins.rig import eventually, eventually_equal

EIGHT_SEATS = {"pools": [{"name": "only", "cpus": "2-3", "maxContainers": 8}]}
HEALTH = "/v1alpha1.DRAResourceHealth/NodeWatchResources"


def expect(dra, device, seats, percent):
    def listed():
        found = dra.api.devices().get("only", {})
        return found.get("name"), "capacity" in found and capacity(found)

    eventually_equal(listed, (device, {"seats": str(seats), "percent": str(percent)}))


def prepare(dra, name, device, percent=None):
    """Prepare a claim that has a share of the device or, with no `percent`, the whole device."""
    dra.allocate(name, "only", percent=percent)
    dra.api.claims[name]["status"]["allocation"]["devices"]["results"][1]["device"] = device
    [prepared] = dra.driver.prepare(name).devices
    return prepared.cdi_device_ids[0]


def test_a_shared_device_that_an_older_scheduler_gave_away_whole_is_replaced(rig, dra):
    dra.api.consumable = True
    dra.start(EIGHT_SEATS)
    expect(dra, "seats", 8, 200)
    first = dra.run(prepare(dra, "first", "seats"))
    expect(dra, "seats-1", 7, 200)
    prepare(dra, "second", "seats-1")
    expect(dra, "seats-2", 6, 200)

    # The scheduler is upgraded, and gives out shares.
    dra.run(prepare(dra, "third", "seats-2", percent="50"), exclusive="5")
    dra.restart()
    rig.run(exclusive="6")
    expect(dra, "seats-2", 5, 200)

    # The device that has shares stays, though an earlier name is free again.
    rig.runtime.stop(first)
    dra.driver.unprepare("first")
    expect(dra, "seats-2", 6, 200)


def test_a_gate_that_comes_on_with_no_outage_is_noticed_at_the_next_list(rig, dra):
    dra.start(EIGHT_SEATS)
    eventually(lambda: dra.api.seats() == {"only": list(range(8))} and dra.api.watchers)
    dra.api.consumable = True
    dra.api.send_to_watchers(None)
    expect(dra, "seats", 8, 200)
    assert (rig.status()["draBudgets"], rig.problems()) == (True, {})


def test_the_kubelets_health_stream_stays_open_until_the_daemon_stops(rig, dra):
    watch = dra.start(EIGHT_SEATS).driver.channel.unary_stream(HEALTH)
    stream = watch(b"")
    with pytest.raises(grpc.RpcError) as given_up:
        next(watch(b"", timeout=1))
    assert (given_up.value.code(), stream.done()) == (grpc.StatusCode.DEADLINE_EXCEEDED, False)
    assert list(dra.driver.info.supported_versions) == ["v1.DRAPlugin"]
    rig.daemon.terminate()
    assert (list(stream), stream.code(), rig.daemon.wait(15)) == ([], grpc.StatusCode.OK, 0)
