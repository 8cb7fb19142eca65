"""Programs written against a release keep working, and what a release stored opens whole."""

import json

import pytest

from tests.compatibility import RELEASES, flags, read_list, scenario, stored, surface
from tests.compatibility.shapes import key_paths
from tests.standins.rig import cpuset, eventually


@pytest.fixture(scope="module", params=sorted(path.name for path in RELEASES.iterdir()))
def release(request):
    return RELEASES / request.param


@pytest.fixture(scope="module")
def offered_today():
    return surface.collect()


@pytest.fixture(scope="module")
def stored_today(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with scenario.fresh_rig() as rig:
        stored.record(rig, folder)
    return folder


def load(path):
    return json.loads(path.read_text())


def released_part(today, released):
    """Today's report, less the keys that were added since."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: released_part(today[key], released[key]) for key in today if key in released}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(released_part, today, released))
    return today


@pytest.mark.parametrize("name", surface.LISTS)
def test_all_that_a_release_offered_is_still_there(release, offered_today, name):
    gone = [line for line in read_list(release, name) if line not in offered_today[name]]
    assert not gone, "\n".join(["gone or changed:", *gone])


def test_no_flag_has_become_required(release):
    released = read_list(release, "flags"), read_list(release, "flags-required")
    assert flags.newly_required(*released) == []


def test_todays_daemon_takes_over_from_a_release(release, rig):
    stored.restore(rig, release)
    containers, want = rig.runtime.containers, load(release / "reported.json")
    rig.start()

    # The move is finished, and nothing else has changed.
    eventually(lambda: cpuset(containers["mover"]) == "8,12")
    eventually(lambda: all(entry["state"] != "moving" for entry in rig.status()["containers"]))
    cpusets = {name: [entry["cpuset"]] for name, entry in want["containers"].items()}
    assert rig.runtime.history == cpusets | {"mover": ["8-9,12", "8,12"]}
    want["containers"]["mover"] |= {"state": "bound", "cpuset": "8,12"}
    found = stored.observe(rig)
    problems = want.pop("problems")
    assert released_part(found, want) == want
    told = [(problem["kind"], problem["message"]) for problem in found["problems"]]
    assert {(problem["kind"], problem["message"]) for problem in problems} <= set(told)
    assert "damaged_file" not in dict(told)
    for name, entry in want["containers"].items():
        files = {key: entry[key] for key in ("exclusive", "shared", "pool")}
        assert released_part(rig.files(containers[name]), files) == files

    # The assumed grant starts. A record that is written again loses nothing.
    rig.runtime.start(containers["unstarted"])
    eventually(lambda: load(rig.run_dir / "grants/unstarted.json")["grant"]["started_at"])
    for path in release.glob("run/grants/*"):
        before, after = load(path), load(rig.run_dir / "grants" / path.name)
        times = {key: after["grant"][key] for key in ("granted_at", "started_at")}
        before["grant"] |= times | {"leaving": None}
        assert after == before

    # Only the history can put this one on the busier of its two local pools.
    rig.runtime.stop(containers["plain"])
    returning = scenario.run(rig, "back", "4", 0, sticky_key="cell")
    assert rig.files(returning)["pool"] == "a"

    history = load(release / "state/history.json")["pools"]
    history |= {"ran/mover/app": "c", "ran:cu-0": "c"}
    eventually(lambda: load(rig.state_dir / "history.json")["pools"] == history)
    for name in ("run/offer.json", "state/cordons.json"):
        assert load(rig.root / name) == load(release / name)
    assert not list(rig.root.rglob("*.damaged"))


def test_a_release_can_read_what_todays_daemon_writes(release, stored_today):
    for path in (p for d in ("run", "state") for p in (release / d).rglob("*") if p.is_file()):
        today = stored_today / path.relative_to(release)
        assert today.is_file()
        if path.suffix == ".json":
            assert load(today)["version"] == load(path)["version"], today
            assert key_paths(load(today)) == key_paths(load(path)), today
        elif path.name != "lock":
            assert today.read_text() == path.read_text(), today
    containers = load(stored_today / "reported.json")["containers"]
    records = {path.name for path in (stored_today / "run/grants").rglob("*")}
    assert records == {f"{name}.json" for name in containers}
