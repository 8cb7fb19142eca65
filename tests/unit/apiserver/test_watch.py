"""How a watch fares behind a balancer that cuts its connection, or drops it without a word."""

import asyncio
import contextlib
import ctypes
import socket
import struct

import pytest

from nodeplugin.apiserver import client, connections
from nodeplugin.apiserver.client import ApiError, Client, WatchExpiredError
from nodeplugin.apiserver.credentials import read_access
from nodeplugin.apiserver.objects import Named
from tests.standins.api_server import CUT

SO_ATTACH_FILTER = 26


@pytest.fixture(autouse=True)
def every_watch_has_stood(monkeypatch):
    monkeypatch.setattr(client, "STOOD_SECONDS", 0)


def follow(api, *reactions):
    """Watch the leases until the watch ends, and return the names that it yielded.

    The watch starts with the lease `first`. Each change that it yields sets off the next reaction.
    """

    async def access():
        return read_access(api.kubeconfig)

    async def run():
        seen, left = [], iter(reactions)
        _, watch = await Client(access).list_and_watch("/api/v1/leases", Named)
        add(api, "first")
        async with asyncio.timeout(15), contextlib.aclosing(watch):
            async for found, _ in watch:
                seen.append(found.metadata.name)
                next(left, lambda: api.send_to_watchers(None))()
        return seen

    return asyncio.run(run())


def add(api, name):
    api.put("leases", {"metadata": {"name": name}})


def versions(api):
    return [query["resourceVersion"] for query in api.watch_queries]


def test_a_cut_watch_goes_on_from_its_last_change_or_bookmark(api):
    def cut():
        api.send_to_watchers(CUT)
        add(api, "second")

    def cut_after_a_bookmark():
        assert api.bookmark("leases") == "3"
        api.send_to_watchers(CUT)
        add(api, "third")

    assert follow(api, cut, cut_after_a_bookmark) == ["first", "second", "third"]
    assert versions(api) == ["0", "1", "3"]


def test_a_connection_that_is_dropped_without_a_word_is_noticed(api, monkeypatch, request):
    def drop_every_packet():
        return_nothing = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
        program = struct.pack("HP", 1, ctypes.addressof(return_nothing))
        connection, watcher = api.connections[-1], api.watchers.pop()
        connection.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)
        request.addfinalizer(lambda: watcher.put(CUT))
        add(api, "second")

    monkeypatch.setattr(connections, "KEEP_ALIVE", dict.fromkeys(connections.KEEP_ALIVE, 1))
    assert follow(api, drop_every_packet) == ["first", "second"]
    assert versions(api) == ["0", "1"]


def test_a_watch_that_a_proxy_no_longer_passes_on_goes_on_in_a_new_request(
    api, monkeypatch, request
):
    def fall_silent():
        watcher = api.watchers.pop()
        request.addfinalizer(lambda: watcher.put(CUT))
        add(api, "second")

    monkeypatch.setattr(client, "ROUND_SECONDS", 1)
    monkeypatch.setattr(client, "REQUEST_SECONDS", 2)
    assert follow(api, fall_silent) == ["first", "second"]


def test_cuts_do_not_put_off_the_next_list(api, monkeypatch):
    monkeypatch.setattr(client, "ROUND_SECONDS", client.WATCH_SECONDS)

    def cut():
        api.send_to_watchers(CUT)
        add(api, "second")

    assert follow(api, cut) == ["first", "second"]
    whole, rest = (int(query["timeoutSeconds"]) for query in api.watch_queries)
    assert rest < whole == 300


def test_a_watch_whose_end_never_comes_is_given_up_quietly(api, monkeypatch):
    monkeypatch.setattr(client, "WATCH_SECONDS", 1)
    monkeypatch.setattr(client, "REQUEST_SECONDS", 2)
    assert follow(api, lambda: None) == ["first"]
    assert versions(api) == ["0"]


def test_a_watch_that_is_cut_at_once_is_a_fault(api, monkeypatch):
    monkeypatch.setattr(client, "STOOD_SECONDS", 60)
    with pytest.raises(ApiError, match="cannot reach the API server"):
        follow(api, lambda: api.send_to_watchers(CUT))


@pytest.mark.parametrize(("status", "kind"), [(503, ApiError), (410, WatchExpiredError)])
def test_a_watch_that_cannot_be_resumed_says_why(api, status, kind):
    def cut_and_refuse():
        api.refusal = status
        api.send_to_watchers(CUT)

    with pytest.raises(ApiError) as raised:
        follow(api, cut_and_refuse)
    assert (raised.type, raised.value.status) == (kind, status)
