"""Builds the background jobs that --dra adds."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from nodeplugin.apiserver.client import Client
from nodeplugin.apiserver.slices import Slices
from nodeplugin.daemon.frontends.dra.claims import Claims
from nodeplugin.daemon.frontends.dra.extended_resource import ExtendedResource
from nodeplugin.daemon.frontends.dra.prepare import Preparer
from nodeplugin.daemon.frontends.fail_closed import FailClosed
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state import changes as change
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.kubelet.dra_plugin import DraPlugin
from nodeplugin.store.run_dir import RunDir

_MOVE_SEATS = (
    *(change.Granted, change.Released, change.Moved, change.PoolsChanged),
    *(change.ClaimsChanged, change.Registered, change.Connected, change.CdiChecked),
    change.KubeletAnswered,
)


class DraJobs(NamedTuple):
    serve_kubelet: Callable[[], Awaitable[object]]
    publish_seats: Callable[[], Awaitable[object]]
    check_resource: Callable[[], Awaitable[object]]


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
    return DraJobs(plugin.run, slices.run, ExtendedResource(settings, client, readiness).run)
