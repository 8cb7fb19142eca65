"""API calls for the fleet's jobs. They are retried through an outage, which is reported once."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import NoReturn, TypeVar

from nodeplugin.apiserver.client import ApiError, BackOff, Client, WatchExpiredError
from nodeplugin.apiserver.objects import Named, owner_reference
from nodeplugin.daemon.background import until_tick
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.problems import Problems, Subject

_Result = TypeVar("_Result")
_Named = TypeVar("_Named", bound=Named)
_FLEET = Subject("node", "fleet")
CHECK_SECONDS = 30.0


class Api:
    def __init__(self, settings: Settings, client: Client, problems: Problems) -> None:
        self.node, self.namespace = settings.node_name, settings.namespace
        self.call, self._client, self._problems = client.call, client, problems
        self._faults: dict[str, str] = {}
        self._one_check = asyncio.Lock()  # checks come together, and can then share a connection

    def fault(self, job: str) -> str | None:
        """Say why a job is failing just now, if it is."""
        return self._faults.get(job)

    async def persist(self, job: str, work: Callable[[], Awaitable[_Result]]) -> _Result:
        """Repeat `work` until it raises no ApiError. `job` completes "cannot ..." in the report."""
        back_off = BackOff()
        try:
            while True:
                try:
                    return await work()
                except ApiError as error:
                    self._report(job, error)
                    await back_off.wait(error)
        finally:
            self._report(job, None)

    def _report(self, job: str, error: ApiError | None) -> None:
        if error:
            self._faults[job] = f"cannot {job}: {error}; trying again"
        else:
            self._faults.pop(job, None)
        self._problems.set("api", next(iter(self._faults.values()), None), _FLEET)

    async def follow(
        self, job: str, path: str, kind: type[_Named], tell: Callable[[dict[str, _Named]], None]
    ) -> NoReturn:
        """List and watch the objects at `path` for ever.

        `tell` is called with all objects by name, after each list and after each change.
        """
        while True:
            await self.persist(job, partial(self._list_and_watch, job, path, kind, tell))
            await asyncio.sleep(1)  # a server that ends each watch at once must not make us spin

    async def _list_and_watch(
        self, job: str, path: str, kind: type[_Named], tell: Callable[[dict[str, _Named]], None]
    ) -> None:
        """Follow one watch until it ends, or until a new list shows that it has missed something.

        A watch stays open and silent behind a stuck proxy, and after a restore of etcd.
        """
        found, watch = await self._list(path, kind)
        tell(found)
        # The fault counts as over only once the watch has lasted a second.
        over = asyncio.get_running_loop().call_later(1, self._report, job, None)
        watching = asyncio.create_task(_keep_up(found, watch, tell))
        try:
            while not (await asyncio.wait([watching], timeout=until_tick(CHECK_SECONDS)))[0]:
                async with self._one_check:
                    listed, _ = await self._list(path, kind)
                if listed != found:
                    return
                tell(found)
            watching.result()
        finally:
            over.cancel()
            watching.cancel()
            await asyncio.gather(watching, return_exceptions=True)

    async def _list(
        self, path: str, kind: type[_Named]
    ) -> tuple[dict[str, _Named], AsyncGenerator[tuple[_Named, bool], None]]:
        """Return the objects by name, and a watch that asks nothing until it is iterated."""
        items, watch = await self._client.list_and_watch(path, kind)
        return {each.metadata.name: each for each in items}, watch

    async def unless(
        self, status: HTTPStatus, method: str, path: str, body: object = None
    ) -> Named | None:
        """Make a request, and return None in place of an error if the answer is `status`."""
        try:
            return await self.call(method, path, Named, body)
        except ApiError as error:
            if error.status != status:
                raise
            return None

    async def owned_by_node(self, name: str, **more: object) -> dict[str, object]:
        """Return the metadata for an object that Kubernetes deletes together with the Node."""
        node = (await self.call("GET", f"/api/v1/nodes/{self.node}", Named)).metadata
        return {"name": name, "ownerReferences": [owner_reference(node)], **more}


async def _keep_up(
    found: dict[str, _Named],
    watch: AsyncGenerator[tuple[_Named, bool], None],
    tell: Callable[[dict[str, _Named]], None],
) -> None:
    with contextlib.suppress(WatchExpiredError):  # This is routine, and `follow` lists again.
        async with contextlib.aclosing(watch):
            async for each, is_deleted in watch:
                found[each.metadata.name] = each
                if is_deleted:
                    del found[each.metadata.name]
                tell(found)
