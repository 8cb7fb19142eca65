"""Builds the background jobs that make the node part of a fleet."""

from functools import partial

from nodeplugin.apiserver.client import Client
from nodeplugin.daemon.background import Job
from nodeplugin.daemon.fleet.api import Api
from nodeplugin.daemon.fleet.farewell import Farewell
from nodeplugin.daemon.fleet.health import Health
from nodeplugin.daemon.fleet.heartbeat import keep_beating
from nodeplugin.daemon.fleet.measurements import Measurements
from nodeplugin.daemon.fleet.orders import Orders
from nodeplugin.daemon.fleet.pod_events import PodEvents
from nodeplugin.daemon.fleet.policies import Policies
from nodeplugin.daemon.fleet.shared_cpu_node import OwnSharedCpuNode
from nodeplugin.daemon.fleet.status import Status
from nodeplugin.daemon.fleet.turns import Turns
from nodeplugin.daemon.moves.mover import Mover
from nodeplugin.daemon.reload import Reloader
from nodeplugin.daemon.reporting.reports import Reports
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import Changes
from nodeplugin.daemon.state.turn import Turn


def fleet_jobs(
    settings: Settings,
    client: Client,
    reports: Reports,
    reloader: Reloader,
    mover: Mover,
    turn: Turn,
    changes: Changes,
    farewell: Farewell,
) -> tuple[dict[str, Job], dict[str, Job]]:
    """Return the jobs that also run on standby, and the jobs that need the run directory's lock."""
    problems, readiness, ledger = reports.problems, reports.readiness, reports.containers.ledger
    api, policies = Api(settings, client, problems), None
    if file := settings.source.policy:
        policies = Policies(file, api, reloader, reports.pools, readiness, problems, changes)
    orders = Orders(mover, ledger, reports.saved, problems, changes)
    health = Health(settings, reports.containers, changes)
    measurements = Measurements(settings, changes)
    status = Status(settings, reports, reloader, turn, orders, measurements, health, policies)
    own = OwnSharedCpuNode(api, status, orders, measurements, problems, changes)
    farewell.say = own.report_stop
    jobs: dict[str, Job] = {
        "following its SharedCpuNode": own.follow,
        "writing its SharedCpuNode": own.keep_written,
        "cordoning as ordered": orders.keep_cordons,
        "moving as ordered": orders.move,
        "measuring as ordered": measurements.run,
        "renewing the heartbeat": partial(keep_beating, api, own),
        "writing Events": PodEvents(api, changes).run,
        "running doctor and verify": health.run,
    }
    if policies:
        turns = Turns(api, policies, turn, ledger, reports.pools, readiness, changes)
        jobs["taking turns"] = turns.run
        return {"following policies": policies.run}, jobs
    return {}, jobs
