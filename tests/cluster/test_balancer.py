"""A watch of the real API server, through a balancer that cuts its connections."""

import asyncio
import contextlib

import pytest

from nodeplugin.apiserver import client
from nodeplugin.apiserver.credentials import read_access
from nodeplugin.apiserver.objects import Named
from testbed.api import PORT
from testbed.namespace import ADDRESS, KUBECONFIG

pytestmark = pytest.mark.parametrize("cluster", ["1.34-gates"], indirect=True)

PATH = "/api/v1/namespaces/default/configmaps"


def test_a_cut_watch_misses_no_change_and_repeats_none(cluster, monkeypatch):
    monkeypatch.setattr(client, "STOOD_SECONDS", 0)
    writers = []

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        writers.append(writer)
        back = await asyncio.open_connection(sock=cluster.namespace.connect(ADDRESS, PORT, 10))
        await asyncio.gather(copy(reader, back[1]), copy(back[0], writer))

    async def follow():
        balancer, seen = await asyncio.start_server(relay, "127.0.0.1", 0), []
        url = f"https://127.0.0.1:{balancer.sockets[0].getsockname()[1]}"

        async def access():
            return read_access(KUBECONFIG)._replace(url=url, server_name=ADDRESS)

        _, watch = await client.Client(access).list_and_watch(f"{PATH}?labelSelector=cut", Named)
        with contextlib.closing(balancer):
            async with asyncio.timeout(60), contextlib.aclosing(watch):
                for name in ("first", "second", "third"):
                    made = {"metadata": {"name": name, "labels": {"cut": "yes"}}}
                    cluster.api.call("POST", PATH, made)
                    seen.append((await anext(watch))[0].metadata.name)
                    while writers:
                        writers.pop().transport.abort()
        return seen

    try:
        assert asyncio.run(follow()) == ["first", "second", "third"]
    finally:
        cluster.kubectl("delete", "configmaps", "--selector=cut")
