"""Builds the background jobs that serve DRA claims."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from nodeplugin.apiserver.client import ApiError, BackOff, Client
from nodeplugin.apiserver.slices import Slices
from nodeplugin.daemon.background import Job
from nodeplugin.daemon.frontends.dra.claims import Claims
from nodeplugin.daemon.frontends.dra.prepare import Preparer
from nodeplugin.daemon.frontends.dra.support import Support
from nodeplugin.daemon.frontends.fail_closed import FailClosed
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state import changes as change
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.kubelet.dra_plugin import DraPlugin
from nodeplugin.store.run_dir import RunDir

ASK_AGAIN_SECONDS = 300.0
_MOVE_SEATS = (
    *(change.Granted, change.Released, change.Moved, change.PoolsChanged),
    *(change.ClaimsChanged, change.Registered, change.Connected, change.CdiChecked),
    *(change.KubeletAnswered, change.WayChanged),
)


class DraJobs(NamedTuple):
    wait_for_cluster: Job
    serve_kubelet: Job
    publish_seats: Job


def dra_jobs(
    settings: Settings,
    client: Client,
    run_dir: RunDir,
    claims: Claims,
    fail_closed: FailClosed,
    readiness: Readiness,
    problems: Problems,
    changes: change.Changes,
) -> DraJobs:
    def report(fault: str | None) -> None:
        problems.set("api", fault and f"{fault}; the scheduler may see old seats until it works")

    preparer = Preparer(
        client, run_dir, fail_closed, readiness, problems, changes, settings.dra_resource
    )
    plugin = DraPlugin(
        settings.source.kubelet_dir,
        preparer.prepare,
        preparer.unprepare,
        readiness.set_dra_registration,
    )
    slices = Slices(client, settings.node_name, claims.seats, report)
    for kind in _MOVE_SEATS:
        changes.follow(kind, lambda _: slices.look_again())
    may_serve = asyncio.Event()

    async def wait_for_cluster() -> None:
        # Pods with claims cannot end without the driver, whatever the API server says.
        if not (settings.dra_required or any(run_dir.prepared.peek_all())):
            await _wait_for_dra(Support(client, settings.node_name), readiness.set_cluster_dra)
        readiness.set_cluster_dra(None, True)
        may_serve.set()

    def then(job: Job) -> Job:
        async def run() -> None:
            await may_serve.wait()
            await job()

        return run

    return DraJobs(wait_for_cluster, then(plugin.run), then(slices.run))


async def _wait_for_dra(api: Support, tell: Callable[[str, bool], None]) -> None:
    """Return once the cluster has DRA. `tell` gets why not, and whether that is certain."""
    back_off = BackOff()
    while True:
        try:
            if not (obstacle := await api.against_claims()):
                return
            tell(obstacle.text, True)
            await asyncio.sleep(ASK_AGAIN_SECONDS)
        except ApiError as error:
            tell(str(error), False)
            await back_off.wait(error)
