"""Prepares DRA claims for the kubelet.

Preparing touches only the claim's own files, which are read from disk at each use. So a daemon on
standby can prepare claims too.
"""

import asyncio
import logging
import re
import shutil
from http import HTTPStatus
from urllib.parse import quote as escape

from nodeplugin import names
from nodeplugin.apiserver.claims import API, ResourceClaim
from nodeplugin.apiserver.client import ApiError, BackOff, Client
from nodeplugin.daemon.frontends.dra.claims import seat_names
from nodeplugin.daemon.frontends.fail_closed import FailClosed
from nodeplugin.daemon.state.changes import Changes, ClaimsChanged
from nodeplugin.daemon.state.problems import Problems, Subject
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.errors import OperationError
from nodeplugin.kubelet.dra_plugin import ClaimName, PreparedDevice
from nodeplugin.store import blockers
from nodeplugin.store.records import UID, Prepared, Seat
from nodeplugin.store.run_dir import RunDir
from nodeplugin.text import quote

log = logging.getLogger(__name__)

# The kubelet gives us 45 s, and after a failure takes over a minute to try again.
PREPARE_SECONDS = 40.0
LONGEST_RETRY_SECONDS = 4.0


class Preparer:
    def __init__(
        self,
        client: Client,
        run_dir: RunDir,
        fail_closed: FailClosed,
        readiness: Readiness,
        problems: Problems,
        changes: Changes,
        resource: str,
    ) -> None:
        """`resource` is the name that is served through DRA, if any."""
        self._resource = resource
        self._client, self._run_dir, self._fail_closed = client, run_dir, fail_closed
        self._readiness, self._problems, self._changes = readiness, problems, changes

    async def prepare(self, claim: ClaimName) -> list[PreparedDevice]:
        """Write a claim's record and its seats' CDI files, and return the devices.

        The call is safe to repeat. Raises OperationError if the claim cannot be read or a file
        cannot be written.
        """
        _check_uid(claim.uid)
        folder, name = self._run_dir.prepared, quote(f"{claim.namespace}/{claim.name}", 320)
        try:
            prepared = await self._wait_out_faults(claim)
            folder.path.mkdir(exist_ok=True)  # an older release may hold the lock and not make it
            folder.save(claim.uid, prepared)
            for seat in seat_names(prepared):
                self._fail_closed.write(seat, seat)
        except (OperationError, OSError) as error:
            log.warning("cannot prepare claim %s: %s", name, error)
            raise OperationError(str(error)) from None
        log.info("prepared claim %s", name)
        self._changes.publish(ClaimsChanged())
        return [
            PreparedDevice(s.request, s.dra_pool, s.device, blockers.cdi_id(seat_name), s.share_id)
            for seat_name, s in seat_names(prepared).items()
        ]

    def unprepare(self, uid: str) -> None:
        """Remove a claim's files. Raises OperationError for a bad UID or a file that stays."""
        _check_uid(uid)
        prepared = self._run_dir.prepared.peek(uid)
        try:
            for seat in seat_names(prepared) if prepared else [uid]:
                self._fail_closed.remove(seat)
                shutil.rmtree(self._run_dir.claims + seat, ignore_errors=True)
            self._run_dir.prepared.remove(uid)
        except OSError as error:
            raise OperationError(f"cannot remove {error.filename}: {error.strerror}") from None
        self._changes.publish(ClaimsChanged())

    async def _wait_out_faults(self, claim: ClaimName) -> Prepared:
        back_off, subject = BackOff(LONGEST_RETRY_SECONDS), Subject("node", claim.uid)
        last = ApiError("the API server did not answer in time")
        try:
            async with asyncio.timeout(PREPARE_SECONDS):
                while True:
                    try:
                        if fault := self._readiness.why_no_cdi():
                            raise ApiError(fault)
                        return await self._read(claim)
                    except ApiError as error:
                        if error.status == HTTPStatus.NOT_FOUND:
                            raise
                        if self._readiness.cdi:
                            waits = f"{error}; claim {quote(claim.name, 253)} waits for it"
                            self._problems.set("api", waits, subject)
                        await back_off.wait(last := error)
        except TimeoutError:
            raise last from None
        finally:
            self._problems.forget(subject)

    async def _read(self, claim: ClaimName) -> Prepared:
        """Read a claim from the API server.

        Nothing is cached, as a named claim can be allocated again, elsewhere, under the same UID.
        """
        namespace, name = escape(claim.namespace, safe=""), escape(claim.name, safe="")
        path = f"{API}/namespaces/{namespace}/resourceclaims/{name}"
        found = await self._client.call("GET", path, ResourceClaim)
        if found.metadata.uid != claim.uid:
            raise OperationError("it has been replaced by another of the same name")
        if not found.seats:
            raise OperationError(f"it has no seat of {names.DRIVER}")
        seats = tuple(
            Seat(
                each.request.partition("/")[0],
                each.pool,
                each.device,
                not found.spec.floats(each.request),
                each.share_id,
                found.budget_of(each),
            )
            for each in found.seats
        )
        resource = self._resource if found.stands_for_a_resource else ""
        return Prepared(1, claim.uid, claim.name, not found.belongs_to_one_pod, seats, resource)


def _check_uid(uid: str) -> None:
    if not re.fullmatch(UID, uid):  # it becomes part of a path
        raise OperationError(f"{quote(uid)} is no UID")
