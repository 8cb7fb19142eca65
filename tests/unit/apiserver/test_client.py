"""When the API client keeps a connection, and when it does not."""

import asyncio
import contextlib
import socket

import pytest

from nodeplugin.apiserver import connections
from nodeplugin.apiserver.client import ApiError, Client
from nodeplugin.apiserver.credentials import read_access
from nodeplugin.apiserver.objects import Named
from tests.standins.api_server import NODE
from tests.standins.rig import eventually


def asker(api, **changed):
    async def access():
        return read_access(api.kubeconfig)._replace(**changed)

    async def ask():
        return (await client.call("GET", f"/api/v1/nodes/{NODE}", Named)).metadata.name

    client = Client(access)
    return ask


def ask_twice(api, between):
    async def both():
        ask = asker(api)
        first = await ask()
        await between()
        return first, await ask()

    assert asyncio.run(both()) == (NODE, NODE)
    # No connection is left open.
    eventually(lambda: all(each.fileno() < 0 for each in api.connections))
    return len(api.connections)


@pytest.mark.parametrize(
    ("idle", "life", "want"), [(60, 60, 1), (0, 60, 2), (60, 0, 2)], ids=["burst", "idle", "old"]
)
def test_only_a_burst_shares_a_connection(api, monkeypatch, idle, life, want):
    monkeypatch.setattr(connections, "IDLE_SECONDS", idle)
    monkeypatch.setattr(connections, "LIFE_SECONDS", life)
    assert ask_twice(api, lambda: asyncio.sleep(0.05)) == want


def test_a_server_that_hangs_up_between_requests_is_no_fault(api):
    async def hang_up():
        socket.socket.shutdown(api.connections[0], socket.SHUT_RDWR)

    assert ask_twice(api, hang_up) == 2


def test_after_a_refusal_the_token_is_read_afresh(api):
    async def rotate():
        ask = asker(api)
        await ask()
        api.token = "second"
        api.token_file.write_text("second\n")
        with contextlib.suppress(ApiError):
            await ask()
        return await ask()

    assert asyncio.run(rotate()) == NODE


def test_the_certificate_must_bear_the_servers_name(api):
    assert asyncio.run(asker(api, server_name="localhost")()) == NODE
    for name in ("other.example", "bücher.example"):
        with pytest.raises(ApiError, match="Hostname mismatch"):
            asyncio.run(asker(api, server_name=name)())
