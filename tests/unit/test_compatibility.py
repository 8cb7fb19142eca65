"""Programs written against a release keep working, and what a release stored opens whole."""

import contextlib
import json

import pytest

from nodeplugin.config.settings import Config, FromPolicy, Pool
from nodeplugin.store.run_dir import RunDir
from testbed import ClusterError
from tests import lending
from tests.compatibility import (
    PREVIOUS,
    RELEASES,
    borrowing,
    every_feature,
    flags,
    load,
    read_list,
    scenario,
    stored,
    surface,
)
from tests.compatibility.setup_journal import SetupNode
from tests.compatibility.shapes import key_paths
from tests.machines import cpus, write
from tests.standins.pages import scrape
from tests.standins.rig import cpuset, eventually, quota

FILE_HASH, POLICY_HASH = "1fd4d9cf", "6beb27a9"  # the hashes of `every_feature`'s two configs


@pytest.fixture(scope="module", params=sorted(path.name for path in RELEASES.iterdir()))
def release(request):
    return RELEASES / request.param


@pytest.fixture(scope="module")
def offered_today():
    return surface.collect()


@pytest.fixture(scope="module")
def stored_today(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    stored.record(folder)
    return folder


def having(name):
    """Return the path `name` in each release that has it. At least one must."""
    found = sorted(RELEASES.glob(f"*/{name}"))
    assert found, name
    return found


def name_of_release(path):
    return path.parent.name


def parsed(files):
    return {
        name: json.loads(text) if name.endswith(".json") else text for name, text in files.items()
    }


def released_part(today, released):
    """Return today's report, less the keys that were added since the release."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: released_part(today[key], released[key]) for key in today if key in released}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(released_part, today, released))
    return today


@pytest.mark.parametrize(
    "path",
    [path for name in surface.LISTS for path in having(f"{name}.txt")],
    ids=lambda path: f"{name_of_release(path)}-{path.stem}",
)
def test_all_that_a_release_offered_is_still_there(offered_today, path):
    gone = [line for line in path.read_text().splitlines() if line not in offered_today[path.stem]]
    assert not gone, "\n".join(["gone or changed:", *gone])


def test_no_flag_has_become_required(release):
    released = read_list(release, "flags"), read_list(release, "flags-required")
    assert flags.newly_required(*released) == []


def test_todays_daemon_takes_over_from_a_release(release, rig):
    stored.restore(rig, release)
    stored.end_grace_times(rig)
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

    # Only the history can put this container on the busier of its two local pools.
    rig.runtime.stop(containers["plain"])
    returning = scenario.run(rig, "back", "4", 0, sticky_key="cell")
    assert rig.files(returning)["pool"] == "a"

    history = load(release / "state/history.json")["pools"]
    history |= {"ran/mover/app": "c", "ran:cu-0": "c"}
    eventually(lambda: load(rig.state_dir / "history.json")["pools"] == history)
    for name in ("run/offer.json", "state/cordons.json"):
        assert load(rig.root / name) == load(release / name)
    assert not list(rig.root.rglob("*.damaged"))


@pytest.mark.parametrize("folder", having(stored.EVERY_FEATURE), ids=name_of_release)
class TestEveryFeature:
    """The API server has no claim, policy or order, so the daemon knows only what was stored."""

    @pytest.fixture
    def node(self, folder):
        with every_feature.fresh_node() as made:
            stored.restore_every_feature(made, folder)
            del made.api.objects["sharedcpupolicies"], made.api.objects["sharedcpunodes"]
            made.refuse_updates()
            yield made
            assert "damaged_file" not in made.rig.problems()
            assert not list(made.rig.root.rglob("*.damaged"))

    def test_todays_daemon_reports_the_same_and_can_write_it_all_again(self, folder, node):
        rig, want = node.rig, load(folder / "reported.json")
        before, tuned = parsed(stored.files(rig.root)), node.kernel.snapshot()
        node.start("--policy")
        kinds = {problem["kind"] for problem in want.pop("problems")}
        eventually(lambda: kinds <= rig.problems().keys())
        assert released_part(stored.observe(rig), want) == want
        cpusets = {name: [entry["cpuset"]] for name, entry in want["containers"].items()}
        assert {name: rig.runtime.history[name] for name in cpusets} == cpusets

        # The throttled periods that the release has counted are not counted again.
        node.throttle(rig.runtime.containers["quiet"], own=4, pod=9)
        assert scrape(node.port)["pool_throttled_periods_total a"] == 3
        before["run/counted/quiet.json"] |= {"own": 4, "pod": 9}
        assert released_part(parsed(stored.files(rig.root)), before) == before

        # What the daemon writes after the loss of its run directory comes from its memory.
        # The daemon reads the prepared claims before it publishes slices.
        eventually(lambda: node.api.slices)
        rig.run_dir.rename(rig.root / "lost")
        kept = {name: text for name, text in before.items() if not name.startswith("run/counted")}
        with contextlib.suppress(ClusterError):  # the next line shows what differs
            eventually(lambda: released_part(parsed(stored.files(rig.root)), kept) == kept)
        assert released_part(parsed(stored.files(rig.root)), kept) == kept
        assert node.kernel.snapshot() == tuned

    def test_todays_daemon_finishes_and_undoes_what_the_release_began(self, folder, node):
        rig, containers = node.rig, node.rig.runtime.containers
        stored.end_grace_times(rig)
        rig.before_cri_update = lambda container_id, cpus: None
        node.start("--policy")
        eventually(lambda: cpuset(containers["mover"]) == "8,12")
        eventually(lambda: quota(containers["disowned"]) == 200_000)
        assert cpuset(containers["disowned"]) == "6-7,14-15"

        # A claim that the release prepared gets its first container.
        node.run_with_claim("late", "14", "unused")
        [late] = scenario.report(rig, "explain", "ran/late")["containers"]
        assert (late["pool"], late["budget"], late["claim"]) == ("a", 35, "uid-unused")
        history = load(folder / "state/history.json")["pools"]
        history |= {"ran/mover/app": "c", "ran/late/app": "a"}
        eventually(lambda: load(rig.state_dir / "history.json")["pools"] == history)

        for container in list(containers.values()):
            rig.runtime.stop(container)
        pods = list(rig.runtime.pods.values())
        for pod in pods:
            rig.runtime.event("StopPodSandbox", pod=pod)
            rig.runtime.event("RemovePodSandbox", pod=pod)
        for claim in ("cell", "by-name", "unused"):
            assert not node.dra.driver.unprepare(claim).error
        eventually(lambda: node.kernel.snapshot() == node.untuned)
        eventually(lambda: str(node.irqbalance.ban) == "15")
        quotas = [rig.pod_quota_file(pod) for pod in pods]
        eventually(lambda: {file.read_text().strip() for file in quotas} == {"200000 100000"})
        eventually(lambda: not [*rig.run_dir.glob("*/*.json"), *rig.cdi_dir.glob("*-uid-*")])

    def test_the_last_good_configs_stand_in_for_bad_ones(self, folder, node):
        rig, want = node.rig, load(folder / "reported.json")
        write(rig.state_dir / "policy.json", "{}")
        node.start("--policy")
        assert released_part(stored.observe(rig)["pools"], want["pools"]) == want["pools"]
        assert f"config_info {POLICY_HASH}" in scrape(node.port)
        rig.kill()
        rig.kubelet.stop()
        rig.runtime.containers.clear()
        node.start()  # on the config file, which is bad too
        pools = {pool["name"]: pool["cpus"] for pool in rig.status()["pools"]}
        assert pools == {"numa0": "1-3", "numa1": "9-11"}
        assert f"config_info {FILE_HASH}" in scrape(node.port)

        # Once the daemon has remembered another config, it has written the policy's config again.
        rig.reload({"sharedCpus": "1,3"})
        rig.wait_remembered("1,3")
        name, source = "state/configs.json", "/RIG/state/policy.json"
        was, now = (parsed(stored.files(r))[name]["sources"][source] for r in (folder, rig.root))
        assert released_part(now, was) == was


@pytest.mark.parametrize("folder", having(stored.BORROWING), ids=name_of_release)
def test_todays_daemon_goes_on_with_what_a_release_borrowed(folder):
    with lending.fresh_rig() as rig:
        stored.restore(rig, folder)
        assert RunDir(rig.run_dir).masks.peek("borrows").by_thread() == borrowing.THREADS
        rig.configure("{}")  # only configs.json now knows what the file said
        lending.start(rig, None)
        want = load(folder / "reported.json")
        del want["problems"]
        assert released_part(stored.observe(rig), want) == want
        assert "damaged_file" not in rig.problems()
        scenario.run(rig, "next", "14", None, mixed=False)
        history = {name: rig.runtime.history[name] for name in ("stays", "borrows")}
        assert history == {"stays": ["0-1"], "borrows": ["4,6,14", "4,7,15"]}


@pytest.mark.parametrize("folder", having(stored.SETUP), ids=name_of_release)
def test_todays_setup_undoes_what_a_release_set_up(folder, tmp_path):
    node = SetupNode(tmp_path)
    node.restore(folder)
    node.roll_back()
    assert node.snapshot() == node.after_first_run
    node.undo()
    assert node.snapshot() == node.untouched


@pytest.mark.parametrize("part", [".", stored.EVERY_FEATURE], ids=["plain", "every-feature"])
def test_the_previous_release_can_read_what_todays_daemon_writes(stored_today, part):
    released, today = (parsed(stored.files(r / part)) for r in (RELEASES / PREVIOUS, stored_today))
    # A new ticket's blocker needs no CDI file, so the changelog asks for a drain before a rollback.
    released = {name: was for name, was in released.items() if "nodeplugin-ticket-" not in name}
    assert released
    assert released.keys() <= today.keys()
    for name, was in released.items():
        if name.startswith("cdi/") or not name.endswith(".json"):
            assert today[name] == was, name
        else:
            assert today[name].get("version") == was.get("version"), name
            assert key_paths(today[name]) == key_paths(was), name
    containers = load(stored_today / part / "reported.json")["containers"]
    records = {path.name for path in (stored_today / part).glob("run/*grants/**/*")}
    assert records == {f"{name}.json" for name in containers}


def test_the_previous_release_can_read_the_journal_of_todays_setup(stored_today):
    was, now = (
        load(r / stored.SETUP / "journal.json") for r in (RELEASES / PREVIOUS, stored_today)
    )
    assert (now["version"], key_paths(now)) == (was["version"], key_paths(was))


# These are the hashes that 0.2.0 computed. Nodes report the hash, and operators compare it across a
# fleet.
HASHES = {
    "b8eb1e7d": Config(shared_cpus=cpus("2-3")),
    "a2d5591d": Config(
        shared_cpus=cpus("2-3,10"),
        split_by="numa",
        reserved_cpus=cpus("0-1"),
        resources=("example.com/shared",),
        max_containers=9,
        on_change="move",
        allow_exclusive_pools=True,
    ),
    "736db038": Config(
        auto=True,
        system_cores=2,
        shared_cpus=cpus("2-3"),  # these two come from the machine, so they do not count
        reserved_cpus=cpus("0-1"),
        split_by="l3",
        default_budget=20,
        max_budget=50,
    ),
    "31427a5b": Config(
        pools=(Pool("fast", cpus("2-3"), 4, ("core", "ran")), Pool("slow", cpus("8"))),
        allow_tuning=("interrupts", "wake-latency"),
        allow_governors=("performance",),
        policy=FromPolicy("all", 2, 3),  # the config's source does not count either
    ),
}


@pytest.mark.parametrize("released", HASHES)
def test_a_config_keeps_its_hash(released):
    assert HASHES[released].hash == released
