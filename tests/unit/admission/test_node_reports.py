"""The webhook follows the nodes' reports, and uses them only while it has them all up to date."""

import asyncio
import base64
import contextlib
import json
import tracemalloc
from functools import partial

import pytest

from nodeplugin.admission import mirror, node_reports
from nodeplugin.admission.lookups import Lookups
from nodeplugin.admission.node_reports import NodeReports
from nodeplugin.apiserver import client, fleet
from testbed import pod
from tests.admission_support import member
from tests.standins.api_server import CUT
from tests.standins.paging import PagingApiServer
from tests.standins.rig import eventually, eventually_equal
from tests.standins.webhook import serving

EXPIRED = {"type": "ERROR", "object": {"code": 410}}


@pytest.fixture
def api(tmp_path_factory):
    with contextlib.closing(PagingApiServer(tmp_path_factory.mktemp("api"))) as server:
        server.add_node("open")
        server.add_node("shut", pools=[])
        yield server


@pytest.fixture
def webhook(api, tmp_path):
    with serving(tmp_path, *api.webhook_flags, "--fleet", "--any-namespace") as running:
        eventually_equal(lambda: shunned(running), ["shut"])
        eventually(lambda: len(api.watchers) == 2)
        yield running


def affinity(webhook, manifest):
    patch = webhook.review("/mutate", manifest).get("patch")
    return json.loads(base64.b64decode(patch))[-1]["value"] if patch else {}


def shunned(webhook):
    terms = affinity(webhook, pod("p")).get("nodeAffinity", {}).values()
    return sorted(f["values"][0] for [term] in terms for f in term["preference"]["matchFields"])


def test_changes_reach_it_with_no_further_list(api, webhook):
    api.add_node("new", pools=[])
    eventually_equal(lambda: shunned(webhook), ["new", "shut"])
    api.delete("shut", "sharedcpunodes")
    api.delete(fleet.heartbeat_name("open"), "leases")
    eventually_equal(lambda: shunned(webhook), ["new", "open"])
    api.beat("open")
    api.add_node("new")
    eventually_equal(lambda: shunned(webhook), [])
    assert len(api.list_queries) == 2


def test_a_member_of_a_group_is_steered_too(webhook):
    assert set(affinity(webhook, member("p"))) == {"nodeAffinity", "podAffinity"}
    assert not affinity(webhook, pod("p", nodeName="shut"))


@pytest.mark.parametrize("end", [CUT, EXPIRED, None], ids=["cut", "expired", "ended"])
def test_nothing_is_used_in_an_outage_and_what_it_hid_is_found(api, webhook, end):
    api.refusal = 503
    api.send_to_watchers(end)
    eventually_equal(lambda: shunned(webhook), [])
    webhook.logged("503")
    api.delete("shut", "sharedcpunodes")
    api.add_node("open", pools=[])
    api.refusal = None
    eventually_equal(lambda: shunned(webhook), ["open"])


def test_a_report_that_is_not_current_refuses_no_pod(api, webhook):
    def is_allowed():
        tuned = pod("p", annotations={"nodeplugin.io/interrupts": "avoid"})
        return webhook.review("/validate", tuned)["allowed"]

    assert not is_allowed()
    api.delete(fleet.heartbeat_name("open"), "leases")
    eventually(is_allowed)


def follow(api, *steps):
    """Follow the fleet in this process. Each step is an action, and what then must come true."""

    async def run():
        reports = NodeReports(Lookups(api.url, api.token_file.parent).client)
        async with asyncio.timeout(60), asyncio.TaskGroup() as group:
            following = group.create_task(reports.run())
            for act, holds in steps:
                act()
                while not holds(await reports.now()):
                    await asyncio.sleep(0.02)
            following.cancel()
        return reports

    return asyncio.run(run())


def nothing():
    pass


def is_known(index):
    return bool(index.everyone)


def test_half_a_list_is_not_used(api, monkeypatch):
    monkeypatch.setattr(client, "PAGE_OBJECTS", 1)
    api.broken_from, seen = 1, []

    def has_tried_often(index):
        seen.append(is_known(index))
        return len(api.list_queries) > 8

    follow(api, (nothing, has_tried_often), (lambda: setattr(api, "broken_from", None), is_known))
    assert not any(seen)


def test_a_watch_that_has_gone_silent_is_not_trusted(api, monkeypatch):
    def hear_again():
        api.beat("open")
        api.bookmark("sharedcpunodes")

    follow(
        api,
        (nothing, is_known),
        (lambda: monkeypatch.setattr(mirror, "STALE_SECONDS", 2), lambda i: not is_known(i)),
        (hear_again, is_known),
    )
    assert len(api.list_queries) == 2


def test_a_quiet_watch_that_ends_on_time_goes_on_with_no_list(api, monkeypatch):
    monkeypatch.setattr(client, "STOOD_SECONDS", 1000)  # so that every end counts as on time
    follow(
        api,
        (nothing, lambda _: len(api.watchers) == 2),
        (lambda: api.send_to_watchers(None), lambda i: len(api.watchers) == 4 and is_known(i)),
    )
    assert len(api.list_queries) == 2


def test_a_heartbeat_that_stops_is_noticed_with_no_event(api, monkeypatch):
    monkeypatch.setattr(node_reports, "JUDGE_SECONDS", 0.05)
    follow(
        api,
        (nothing, lambda index: is_known(index) and index.kind_of("open").serves),
        (
            lambda: monkeypatch.setattr(fleet, "DEAD_SECONDS", 0),
            lambda i: not i.kind_of("open").serves,
        ),
    )
    assert len(api.list_queries) == 2


def test_what_is_kept_of_a_node_does_not_grow_with_its_containers(api):
    for number in range(200):
        api.add_node(f"n{number}", containers=[{"pod": f"p{n}"} for n in range(100)])
    tracemalloc.start(1)
    try:
        kept = follow(api, (nothing, is_known))
        ours = tracemalloc.take_snapshot().filter_traces(
            [tracemalloc.Filter(True, "*/nodeplugin/*")]
        )
    finally:
        tracemalloc.stop()
    assert kept
    assert sum(trace.size for trace in ours.traces) < 200 * 6000


def test_a_watch_that_a_proxy_no_longer_passes_on_is_made_anew(api, monkeypatch, request):
    def fall_silent():
        while api.watchers:
            request.addfinalizer(partial(api.watchers.pop().put, CUT))
        api.add_node("new")

    monkeypatch.setattr(client, "ROUND_SECONDS", 1)
    monkeypatch.setattr(client, "REQUEST_SECONDS", 2)
    follow(
        api,
        (nothing, lambda _: len(api.watchers) >= 2),
        (fall_silent, lambda index: index.kind_of("new")),
    )
    assert len(api.list_queries) == 2
