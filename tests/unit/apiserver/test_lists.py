"""Lists come in pages, and stay within the stated limits."""

import asyncio
import contextlib
from functools import partial

import pytest

from nodeplugin.admission.lookups import Lookups
from nodeplugin.apiserver import client
from nodeplugin.apiserver.client import ApiError, Client
from nodeplugin.apiserver.credentials import read_access
from nodeplugin.apiserver.objects import Named
from nodeplugin.errors import OperationError
from testbed import pod
from tests.standins.paging import PagingApiServer

NAMES = [f"p{number}" for number in range(250)]


@pytest.fixture
def api(tmp_path):
    with contextlib.closing(PagingApiServer(tmp_path)) as server:
        for name in NAMES:
            server.put("pods", pod(name, nodeName="n"))
        yield server


def connect(api):
    return Client(partial(asyncio.to_thread, read_access, api.kubeconfig))


def in_pages(api):
    async def read():
        pages = connect(api).pages("/api/v1/pods", Named)
        return [each.metadata.name async for page in pages for each in page.objects]

    return asyncio.run(read())


def for_a_watch(api):
    found, _ = asyncio.run(connect(api).list_and_watch("/api/v1/pods?labelSelector=a", Named))
    return [each.metadata.name for each in found]


def members(api):
    found = asyncio.run(Lookups(api.url, api.token_file.parent).members("ran", "du"))
    return [each.metadata.name for each in found]


@pytest.mark.parametrize("read", [in_pages, for_a_watch, members])
def test_every_page_is_read(api, read):
    assert read(api) == NAMES
    assert [query["limit"] for query in api.list_queries] == ["100"] * 3


@pytest.mark.parametrize("read", [in_pages, for_a_watch, members])
def test_a_list_that_breaks_off_is_no_list(api, read):
    api.broken_from = 200
    with pytest.raises(OperationError, match="500"):
        read(api)


def test_pages_shrink_until_they_fit(api, monkeypatch):
    monkeypatch.setattr(client, "MAX_BODY_BYTES", 20_000)
    assert in_pages(api) == NAMES
    assert {query["limit"] for query in api.list_queries[1:]} == {"10"}


@pytest.mark.parametrize(("read", "limit"), [(in_pages, 99), (for_a_watch, 20e3), (members, 20e3)])
def test_no_more_than_the_limit_is_held(api, monkeypatch, read, limit):
    monkeypatch.setattr(client, "MAX_BODY_BYTES", limit)
    with pytest.raises(OperationError, match="over 32 MiB"):
        read(api)


def test_a_list_cannot_go_on_for_ever(api, monkeypatch):
    monkeypatch.setattr(client, "MAX_OBJECTS", 150)
    with pytest.raises(ApiError, match="over 150 objects"):
        in_pages(api)


def test_the_pre_delete_hook_reads_every_page(api, cli, monkeypatch):
    monkeypatch.setattr(client, "MAX_BODY_BYTES", 20_000)
    code, _, errors = cli("pre-delete", "--release=r", f"--kubeconfig={api.kubeconfig}")
    assert (code, "and 200 more" in errors) == (1, True)
