"""Makes the daemon's parts, and gives each the others that it needs.

Making them touches nothing.
"""

import asyncio
import contextlib
import importlib
from collections.abc import Callable
from functools import partial

from nodeplugin.daemon.background import Job, Workers, start_jobs
from nodeplugin.daemon.control import Commands, Control
from nodeplugin.daemon.enforcement.cpusets import Cpusets
from nodeplugin.daemon.enforcement.drift import DriftRepair
from nodeplugin.daemon.enforcement.hand_back import HandBack
from nodeplugin.daemon.enforcement.own_threads import OwnThreads
from nodeplugin.daemon.enforcement.quotas import Quotas
from nodeplugin.daemon.enforcement.sweep.sweep import Sweep
from nodeplugin.daemon.enforcement.systemd_quotas import SystemdQuotas
from nodeplugin.daemon.enforcement.tuner import Tuner
from nodeplugin.daemon.frontends.device_plugin import Tickets
from nodeplugin.daemon.frontends.dra.claims import Claims
from nodeplugin.daemon.frontends.fail_closed import FailClosed
from nodeplugin.daemon.granting.cap_support import CapSupport
from nodeplugin.daemon.granting.confirm import Confirmation
from nodeplugin.daemon.granting.intake import Intake
from nodeplugin.daemon.granting.locality import Locality
from nodeplugin.daemon.granting.pending import PendingContainers, RefusalExpiry
from nodeplugin.daemon.granting.reservation import Reservation
from nodeplugin.daemon.lock import RunDirLock
from nodeplugin.daemon.moves.automatic import AutomaticMoves
from nodeplugin.daemon.moves.mover import Mover
from nodeplugin.daemon.moves.steps import Batch
from nodeplugin.daemon.nri.hooks import Hooks
from nodeplugin.daemon.nri.standby import Standby, serve_runtime
from nodeplugin.daemon.reload import Reloader
from nodeplugin.daemon.reporting.change_log import ChangeLog
from nodeplugin.daemon.reporting.reports import Reports
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import Changes
from nodeplugin.daemon.state.containers import Containers
from nodeplugin.daemon.state.kubelet_view import KubeletView
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.daemon.state.refusals import Refusals
from nodeplugin.daemon.state.saved import SavedState
from nodeplugin.daemon.state.turn import Turn
from nodeplugin.daemon.state.way import Way
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.host.repin import unbind
from nodeplugin.names import CONTROL_SOCKET
from nodeplugin.pools import Layout
from nodeplugin.store.blockers import Blockers
from nodeplugin.store.journal import QuotaJournal
from nodeplugin.store.run_dir import RunDir
from nodeplugin.store.state_dir import StateDir
from nodeplugin.store.versioned import OnUnreadable


class Parts:
    def __init__(self, settings: Settings, run_dir: RunDir, layout: Layout) -> None:
        self._run_dir, journal = run_dir, QuotaJournal(run_dir.journal)
        kubelet_dir = settings.source.kubelet_dir
        self._cgroups = cgroups = Cgroups(settings.cgroup_root)

        self.problems = problems = Problems()
        self._changes = changes = Changes()
        self.saved = saved = SavedState(StateDir(settings.state_dir), problems, changes)
        pools, refusals = Pools(layout, problems, changes), Refusals(changes)
        self.readiness = readiness = Readiness(settings, pools, run_dir, problems, changes)
        self.containers = containers = Containers(
            run_dir, pools, problems, changes,
            lambda grants: unbind(cgroups, pools.configured.machine.present, grants),
        )  # fmt: skip
        ledger, turn = containers.ledger, Turn(bool(settings.source.policy), changes)
        ChangeLog(ledger, changes)
        self._tuner = tuner = Tuner(settings, run_dir, ledger, pools, problems, changes)
        kubelet, way = KubeletView(settings, changes), Way(settings, problems, changes)
        self._reports = Reports(
            containers, pools, readiness, refusals, saved, problems, tuner, kubelet, way
        )

        cpusets = Cpusets(cgroups, kubelet, ledger, pools, readiness)
        systemd_quotas = SystemdQuotas(cgroups, problems, changes)
        quotas = Quotas(cgroups, journal, systemd_quotas, ledger, readiness, changes)
        drift = DriftRepair(cgroups, containers, cpusets, quotas, problems, changes)
        hand_back = HandBack(
            kubelet_dir, cgroups, containers, pools, cpusets, readiness, problems, changes
        )
        cap_support = CapSupport(settings, cgroups, kubelet, readiness, changes)
        self._sweep = sweep = Sweep(
            cgroups, run_dir.masks, ledger, pools, readiness, problems, changes,
            cap_support.why_unfit, containers.loans.is_borrower,
        )  # fmt: skip
        new_batch = partial(Batch, cgroups, containers, cpusets, readiness, changes)
        self.mover = mover = Mover(containers, pools, saved, new_batch)

        locality = Locality(settings.source.sysfs, pools)
        intake = Intake(
            containers, pools, readiness, refusals, saved, quotas, locality, tuner, cap_support
        )
        pending = PendingContainers(cgroups, containers, readiness, intake, changes)
        reservation = Reservation(kubelet_dir, pools, readiness, problems, changes)
        confirmation = Confirmation(kubelet_dir, containers, pools, problems, changes)

        blockers = Blockers(run_dir.path, settings.cdi_dir)
        fail_closed = FailClosed(settings, blockers, kubelet, readiness, problems, changes)
        claims = Claims(run_dir, fail_closed, ledger, pools, saved, readiness, way, changes)
        tickets = Tickets(settings, run_dir, fail_closed, way, pools, readiness, problems, changes)
        self.hooks = Hooks(
            [claims, tickets], containers, pools, readiness, refusals, changes,
            intake, locality, confirmation, cpusets, quotas, drift, hand_back, tuner, sweep,
            settings.shared_variables,
        )  # fmt: skip
        self.reloader = Reloader(
            settings, containers, pools, readiness, saved, reservation, problems, changes
        )
        self.lock = RunDirLock(settings, run_dir, containers, readiness, changes)
        socket = run_dir.path / CONTROL_SOCKET
        control = Control(socket, Commands(self._reports, saved, mover, self.reloader), changes)

        load_journal = partial(journal.load, self._on_unreadable("it is not put back"))
        self._loads: list[Callable[[], None]] = [
            partial(saved.load, settings.has_api),
            tickets.load,
            load_journal,
            containers.load,
        ]

        self._standby = Standby(self.hooks, run_dir)
        # A job's name completes "failed while ...". These run without the lock too.
        self.early_jobs: dict[str, Job] = {
            "serving the runtime": partial(serve_runtime, settings, self._standby, self.hooks),
            "letting creations through": fail_closed.keep_link,
            "asking about the OCI runtime": cap_support.run,
        }
        self.jobs: dict[str, Job] = {
            "offering tickets": tickets.run,
            "serving commands": control.run,
            "keeping the run directory": self.lock.run,
            "following the config": self.reloader.run,
            "saving state": saved.keep_saved,
            "asking for the kubelet's reservation": reservation.run,
            "reading the kubelet's settings": kubelet.run,
            "confirming grants": confirmation.run,
            "looking for pods that have gone": RefusalExpiry(kubelet_dir, refusals, changes).run,
            "serving waiting containers": pending.serve_waiting,
            "settling unstarted containers": pending.watch_unstarted,
            "repairing containers": drift.run,
            "following borrowed CPUs": hand_back.run,
            "looking for drift": drift.watch_drift,
            "restoring quotas": quotas.run,
            "tuning": tuner.run,
            "telling systemd": systemd_quotas.run,
            "sweeping threads": sweep.run,
            "moving containers": AutomaticMoves(
                containers, pools, readiness, mover, turn, problems, changes
            ).run,
        }
        if settings.has_api:
            self._add_api_jobs(settings, claims, fail_closed, turn)
        if settings.avoid_pools:
            self.jobs["avoiding the pools"] = OwnThreads(pools, readiness, changes).run

    def _add_api_jobs(
        self, settings: Settings, claims: Claims, fail_closed: FailClosed, turn: Turn
    ) -> None:
        # These modules take memory, so they are imported only when they are needed.
        from nodeplugin.apiserver.client import Client
        from nodeplugin.apiserver.credentials import read_access
        from nodeplugin.daemon.fleet.enrolment import wait_for_resource
        from nodeplugin.daemon.fleet.farewell import Farewell

        client = Client(partial(Workers(2).run, partial(read_access, settings.kubeconfig)))
        farewell = Farewell(settings.run_dir)
        self.early_jobs["reporting its stop"] = farewell.run

        def fleet_jobs() -> tuple[dict[str, Job], dict[str, Job]]:
            from nodeplugin.daemon.fleet import jobs

            parts = self._reports, self.reloader, self.mover, turn, self._changes, farewell
            return jobs.fleet_jobs(settings, client, *parts)

        async def join_a_fleet() -> None:
            await wait_for_resource(client, settings.node_name, self.saved)
            await Workers(1).run(partial(importlib.import_module, "nodeplugin.daemon.fleet.jobs"))
            async with asyncio.TaskGroup() as group:
                start_jobs(group, fleet_jobs()[1], self.problems.set_for_job)

        early, jobs = fleet_jobs() if settings.fleet else ({}, {"joining a fleet": join_a_fleet})
        self.early_jobs |= early
        self.jobs |= jobs
        if settings.dra:
            from nodeplugin.daemon.frontends.dra.jobs import dra_jobs

            state = self.readiness, self.problems, self._changes
            dra = dra_jobs(settings, client, self._run_dir, claims, fail_closed, *state)
            self.early_jobs["asking whether the cluster has DRA"] = dra.wait_for_cluster
            self.early_jobs["asking about CDI"] = fail_closed.watch_runtime
            self.early_jobs["serving claims"] = dra.serve_kubelet
            self.jobs["publishing seats"] = dra.publish_seats
        if settings.dra_resource:
            from nodeplugin.daemon.frontends.dra.extended_resource import ExtendedResource
            from nodeplugin.daemon.frontends.dra.support import Support

            seen, api = self._reports, Support(client, settings.node_name)
            resource = ExtendedResource(
                settings, api, seen.kubelet, self.containers.ledger, seen.pools,
                self.saved, self.readiness, seen.way, self._changes,
            )  # fmt: skip
            self._loads.append(resource.load)
            self.jobs["choosing between tickets and DRA"] = resource.run

    async def add_pages(self, address: tuple[str, int], must_exist: bool) -> None:
        """Serve the metrics and the probes. A daemon that stands by serves them too."""
        # These modules take memory, so they are imported only when they are needed.
        from nodeplugin.daemon.reporting.metrics import Metrics
        from nodeplugin.daemon.reporting.pages import Pages
        from nodeplugin.daemon.reporting.pool_use import PoolUse

        ledger, pools, changes = self.containers.ledger, self._reports.pools, self._changes
        pool_use = PoolUse(self._cgroups, self._run_dir.counted, ledger, pools, changes)
        self._loads.append(partial(pool_use.load, self._on_unreadable("counting starts anew")))
        metrics = Metrics(self._reports, pool_use, self._sweep.waited, changes)
        self.hooks.on_answer = metrics.observe_nri_call
        pages = Pages(address, metrics, self.readiness, self.problems)
        self.jobs["serving metrics"] = pages.run
        await pages.listen(must_exist)

    def _on_unreadable(self, consequence: str) -> OnUnreadable:
        return partial(self.problems.set_for_file, consequence=consequence)

    def take_over(self, while_standing_by: Layout) -> None:
        """Read our files, the config and the CPUs afresh, now that the lock is ours."""
        self.readiness.take_over()
        with contextlib.suppress(OSError):  # `RunDirLock` tries again
            self._run_dir.make_folders()
        for load in self._loads:
            load()
        self.reloader.start(while_standing_by)
        self._tuner.start()
        self._standby.take_over()
