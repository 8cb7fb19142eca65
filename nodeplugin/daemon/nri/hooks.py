"""The daemon's NRI hooks. The runtime waits during each, so nothing here calls another program."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence, Set
from dataclasses import dataclass

from msgspec import structs

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.enforcement.cpusets import Cpusets
from nodeplugin.daemon.enforcement.drift import DriftRepair
from nodeplugin.daemon.enforcement.hand_back import HandBack
from nodeplugin.daemon.enforcement.quotas import Quotas
from nodeplugin.daemon.enforcement.sweep.sweep import Sweep
from nodeplugin.daemon.enforcement.tuner import Tuner
from nodeplugin.daemon.granting.confirm import Confirmation
from nodeplugin.daemon.granting.intake import Intake, as_found
from nodeplugin.daemon.granting.locality import Locality
from nodeplugin.daemon.granting.validate import FrontEnd, cpus_or_none, exclusive_cpus, may_be_own
from nodeplugin.daemon.nri import describe, replies
from nodeplugin.daemon.state.changes import Changes, PodsEnded, Repaired
from nodeplugin.daemon.state.container_info import ContainerInfo, Proof
from nodeplugin.daemon.state.containers import Containers, Phase
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.readiness import Readiness, Runtime
from nodeplugin.daemon.state.refusals import Refusals
from nodeplugin.errors import OperationError
from nodeplugin.host.heap import give_back_free_memory
from nodeplugin.nri.plugin import Reply
from nodeplugin.placement import crio
from nodeplugin.placement.eligibility import SHARES_PER_CPU, named_anew
from nodeplugin.placement.grant import Grant
from nodeplugin.stubs import nri_pb2 as nri


@dataclass
class Hooks:
    front_ends: Sequence[FrontEnd]
    containers: Containers
    pools: Pools
    readiness: Readiness
    refusals: Refusals
    changes: Changes
    intake: Intake
    locality: Locality
    confirmation: Confirmation
    cpusets: Cpusets
    quotas: Quotas
    drift: DriftRepair
    hand_back: HandBack
    tuner: Tuner
    sweep: Sweep
    shared_variables: tuple[str, ...] = names.SHARED_VARIABLES
    on_answer: Callable[[str, float], None] | None = None  # takes the method and its seconds

    # The connection

    def configure(self, runtime: str, version: str) -> None:
        self.readiness.meet(Runtime(runtime, version))

    def ready(self) -> None:
        self.readiness.connect()
        give_back_free_memory()  # Synchronize is by far our largest message

    def disconnected(self, reason: str) -> None:
        self.containers.lose_track()
        self.readiness.disconnect(reason)

    def answered(self, method: str, seconds: float) -> None:
        if self.on_answer:
            self.on_answer(method, seconds)

    # A container, from its creation to its end

    def create_container(self, pod: nri.Pod, container: nri.Container) -> Reply:
        cpu, proof = container.linux.resources.cpu, self.prove(container)
        # Exclusive CPUs that touch no pool can wait to be noted until the container starts.
        whole = not cpu.shares.value % SHARES_PER_CPU
        urgent = whole and self.containers.is_shared(cpus_or_none(cpu.cpus))
        # If CRI-O's own feature serves the container, it sets the variable again after us.
        stray = bool(self._crio_variable(container))
        if not (proof or urgent):
            if whole and self.containers.loans.is_on:  # or a pool might borrow them meanwhile
                asyncio.get_running_loop().call_soon(self._note_created, pod, container)
            return self._without_pool([], stray, None)
        placed = self.containers.ledger.get(container.id)
        if placed and cpus_or_none(cpu.cpus) == placed.cpuset:  # by the last holder of the lock
            return None
        info = describe.container_info(pod, container)
        self.containers.supersede(info.request)
        narrowed = self._note_exclusive_cpus(pod, container, info, info.cpus) if urgent else []
        if not proof or self._crio_cpus(pod, container, info) is not None:
            return self._without_pool(narrowed, stray, proof)
        granted = self.intake.create(describe.applicant(pod, container, info, proof, self._runtime))
        if isinstance(granted, Grant):
            return self._adjust(granted, proof, narrowed, stray)
        return self._adjust_later(granted, proof, narrowed, stray)

    def _note_created(self, pod: nri.Pod, container: nri.Container) -> None:
        info = describe.container_info(pod, container)
        self.containers.supersede(info.request)
        self._note_exclusive_cpus(pod, container, info)

    def _without_pool(
        self, narrowed: list[Grant], stray: bool, proof: Proof | None
    ) -> nri.CreateReply | None:
        """Answer for a container that gets no pool from us. One with a proof gets CRI-O's."""
        if not (narrowed or stray or (proof and proof.mounts)):
            return None
        reply = nri.CreateReply(update=map(replies.update, narrowed))
        if proof:
            replies.unblock(reply, proof.mounts)
        if stray:
            replies.empty_crio_variable(reply)
        return reply

    async def _adjust_later(
        self, grant: Awaitable[Grant], proof: Proof, narrowed: list[Grant], stray: bool
    ) -> nri.CreateReply:
        return self._adjust(await grant, proof, narrowed, stray)

    def _adjust(
        self, grant: Grant, proof: Proof, narrowed: list[Grant], stray: bool
    ) -> nri.CreateReply:
        variables = self.shared_variables
        if names.PROTOTYPE_RESOURCE in self.pools.configured.config.resources:
            variables += (names.PROTOTYPE_VARIABLE,)
        reply = replies.adjustment(grant.request.exclusive, grant.shared, variables)
        replies.unblock(reply, proof.mounts)
        if stray and crio.VARIABLE not in variables:
            replies.empty_crio_variable(reply)
        for each in narrowed:
            if each.id != grant.id and (current := self.containers.ledger.get(each.id)):
                reply.update.append(replies.update(current))
        return reply

    def start_container(self, pod: nri.Pod, container: nri.Container) -> Reply:
        containers = self.containers
        grant = containers.ledger.get(container.id)
        if grant and grant.bound:
            return None
        if not grant:  # if it asked, it was created without us
            grant = self._meet_running(pod, container)
        if grant and not containers.has_files(grant):
            error = containers.repair_files(grant.id)
            if not containers.has_files(grant):  # CRI-O starts it all the same
                why = error.strerror if error else "a newer container has its ticket"
                raise OperationError(f"{grant.request.name}: cannot write its files ({why})")
        self.hand_back.before_start(container.id)
        if grant:
            self.sweep.before_start(grant)
        containers.bind(container.id)
        return self._once_tuned(grant) if grant and grant.request.wishes.knobs else None

    async def _once_tuned(self, grant: Grant) -> nri.Updates:
        await self.tuner.wait_until_tuned(grant)
        return nri.Updates()  # empty, as the runtime expects

    def post_start_container(self, pod: nri.Pod, container: nri.Container) -> None:
        if self.containers.ledger.get(container.id):
            self.containers.bind(container.id)  # we may have connected in the middle of its start
            self.drift.check([container.id])
        elif container.state != nri.Container.STOPPED:
            self._meet_running(pod, container)

    def update_container(self, event: nri.Event) -> list[nri.Update]:
        pod, container, requested = event.pod, event.container, event.requested.cpu
        quota = requested.quota.value or container.linux.resources.cpu.quota.value
        grant, narrowed = self.containers.ledger.get(container.id), []
        updates, shares = [], requested.shares.value or container.linux.resources.cpu.shares.value
        if grant is None:
            if cpus := requested.cpus:
                if mended := self._undo_crio_variable(pod, container, cpus):
                    updates.append(mended)
                    cpus = mended.linux.resources.cpu.cpus
                info = structs.replace(describe.container_info(pod, container), shares=shares)
                narrowed = self._note_exclusive_cpus(pod, container, info, cpus)
            grant = self._adopt_if_asked(pod, container)
        elif self.containers.loans.is_on and (own := self._named_anew(grant, event, shares)):
            narrowed = self.containers.expect_exclusive_cpus(grant, own)
            self.confirmation.doubt([grant], own)
            grant = self.containers.ledger.get(container.id)
        updates += (replies.update(each) for each in narrowed if each.id != container.id)
        if grant is None:
            return updates
        # The exclusive CPUs come from our record, as CRI-O rewrites the request's cpuset.
        asked = cpus_or_none(requested.cpus)
        if asked and not grant.request.exclusive <= asked <= grant.cpuset:
            self.confirmation.doubt([grant], asked)
        # NRI refuses a field that two plugins set, so each is set only if the keeper has not.
        cpus_are_right = asked == grant.cpuset or self._keeper_may_have_set(grant, asked)
        if cpus_are_right and quota <= 0:
            return updates
        self.quotas.note_lifted_by_runtime(grant.request, grant.site, quota)
        return [*updates, replies.update(grant, lift_quota=quota > 0, set_cpus=not cpus_are_right)]

    def _named_anew(self, grant: Grant, event: nri.Event, shares: int) -> CpuSet:
        requested = event.requested.cpu
        if requested.quota.value < 0 and not requested.shares.value:  # it is an update of ours
            return NO_CPUS
        added = cpus_or_none(self._crio_variable(event.container))
        return named_anew(cpus_or_none(requested.cpus), shares, grant.request.exclusive, added)

    def _keeper_may_have_set(self, grant: Grant, asked: CpuSet) -> bool:
        """Say whether a cpuset is the grant's pool with exclusive CPUs that are not the grant's.

        That is the keeper's answer when the kubelet names other CPUs. Under CRI-O it answers with
        the grant's own. With borrowed CPUs, it could also be a late update of ours.
        """
        if self.containers.loans.is_on:
            return False
        others = asked - grant.pool_cpus
        if self._runtime.is_crio or not (grant.pool_cpus and others and grant.pool_cpus <= asked):
            return False
        for_pods = self.readiness.kubelet_cpus or self.pools.online
        return others <= for_pods and not self.containers.is_shared(others)

    def post_update_container(self, pod: nri.Pod, container: nri.Container) -> None:
        if self.containers.ledger.get(container.id):
            self.drift.check([container.id])
            return
        if self.containers.loans.is_on:  # we may have stood by during the update itself
            self._note_exclusive_cpus(pod, container, describe.container_info(pod, container))
        self._adopt_if_asked(pod, container)

    def stop_container(self, pod: nri.Pod, container: nri.Container) -> None:
        self.containers.stop(container.id, "it stopped")

    def run_pod_sandbox(self, pod: nri.Pod) -> None:
        self.locality.begin(pod.id, pod.annotations, describe.netns(pod))

    def stop_pod_sandbox(self, pod: nri.Pod) -> None:
        for entry in self.containers:
            if pod.id and entry.site.sandbox_id == pod.id:
                self.containers.stop(entry.id, "its pod stopped")
        self.locality.forget(lambda sandbox_id: sandbox_id == pod.id)
        if not self.containers.of_pod(pod.uid):  # it may live on in a new sandbox
            self._forget_pods({pod.uid})

    # All containers at once

    def synchronize(self, state: nri.SynchronizeRequest) -> list[nri.Update]:
        containers = self.containers
        pods = {pod.id: pod for pod in state.pods}
        live = [c for c in state.containers if c.state != nri.Container.STOPPED]
        live.sort(key=lambda container: container.state != nri.Container.RUNNING)
        ids = {container.id for container in live}
        for entry in containers:
            if entry.id not in ids:
                containers.lose(entry.id, "it is gone")
        self.locality.forget(lambda sandbox_id: sandbox_id not in pods)
        known = containers.pod_uids() | self.refusals.pod_uids() | self.quotas.pod_uids()
        self._forget_pods(known - {pod.uid for pod in state.pods})

        strangers, no_pod = [], nri.Pod()
        with containers.listing_all():  # all exclusive CPUs are known before any pool is given out
            for container in live:
                if grant := containers.ledger.get(container.id):
                    adjusted = bool(describe.told_exclusive(container))
                    found = as_found(grant, describe.is_running(container), adjusted)
                    if found is not grant:
                        containers.amend(found)
                else:
                    strangers.append((pod := pods.get(container.pod_sandbox_id, no_pod), container))
                    info = describe.container_info(pod, container)
                    self._note_exclusive_cpus(pod, container, info, self._told(container, info))
        for pod, container in strangers:
            self._adopt_if_asked(pod, container)
        containers.clear_unowned_tickets()
        if containers.loans.is_on:
            self.hand_back.look_over({each.id for each in live if describe.is_running(each)})
        mended = (self._undo_crio_variable(p, c, c.linux.resources.cpu.cpus) for p, c in strangers)
        return [update for update in (*map(self._repair, live), *mended) if update]

    def _told(self, container: nri.Container, info: ContainerInfo) -> str:
        """Return the exclusive CPUs of a borrower whose record is lost, so that none is lent."""
        if not self.pools.configured.config.borrows:
            return ""
        told = describe.told_exclusive(container)
        return str(told) if may_be_own(info, told) and self.prove(container) else ""

    def _repair(self, container: nri.Container) -> nri.Update | None:
        if not (grant := self.containers.ledger.get(container.id)):
            return None
        cpu = container.linux.resources.cpu
        self.quotas.remind_systemd(grant)
        if not self.containers.has_files(grant):
            self.containers.repair_files(grant.id)
        # The kernel knows best: a restarted CRI-O reports the resources from creation.
        holds = self.cpusets.cpuset_holds(grant)
        if holds is None:
            holds = cpus_or_none(cpu.cpus) == grant.cpuset
        limited = cpu.quota.value > 0 and not self.quotas.is_lifted(grant.site.cgroup)
        if limited:
            self.quotas.note_lifted_by_runtime(grant.request, grant.site, cpu.quota.value)
        elif holds:
            return None
        self.changes.publish(Repaired(grant, ("container_quota" if holds else "cpuset",)))
        return replies.update(grant, lift_quota=limited)

    # Shared by the above

    @property
    def _runtime(self) -> Runtime:
        return self.readiness.runtime

    def _crio_variable(self, container: nri.Container) -> str:
        return describe.variable(container, crio.VARIABLE) if self._runtime.is_crio else ""

    def _undo_crio_variable(
        self, pod: nri.Pod, container: nri.Container, cpus: str
    ) -> nri.Update | None:
        """Return an update that takes out of `cpus` what CRI-O adds for a pod's own variable.

        Only a container that was created without us still has such a variable.
        """
        value = self._crio_variable(container)
        # Without the pod's annotations, the variable could be CRI-O's own.
        if not (value and pod.id) or self.prove(container) or self.is_left_to_crio(pod, container):
            return None
        exclusive = {entry.id: entry.request.exclusive for entry in self.containers}
        own, sent = exclusive.pop(container.id, NO_CPUS), cpus_or_none(cpus)
        current, others = container.linux.resources.cpu.cpus, CpuSet.union(exclusive.values())
        kept = crio.without_added(sent, cpus_or_none(current), cpus_or_none(value), own, others)
        return replies.cpuset_update(container.id, kept) if kept and kept != sent else None

    def _crio_cpus(
        self, pod: nri.Pod, container: nri.Container, info: ContainerInfo
    ) -> CpuSet | None:
        return describe.crio_cpus(pod, container, info, self._runtime)

    def is_left_to_crio(self, pod: nri.Pod, container: nri.Container) -> bool:
        return self._crio_cpus(pod, container, describe.container_info(pod, container)) is not None

    def prove(self, container: nri.Container) -> Proof | None:
        if sources := describe.mount_sources(container):
            for front_end in self.front_ends:
                if proof := front_end.prove(container.id, sources):
                    return proof
        return None

    def _note_exclusive_cpus(
        self, pod: nri.Pod, container: nri.Container, info: ContainerInfo, cpus: str = ""
    ) -> list[Grant]:
        """Note any container's exclusive CPUs, and return the grants that lost a CPU to it."""
        cpus = cpus or info.cpus
        if (crio_cpus := self._crio_cpus(pod, container, info)) is not None:
            cpus = str(cpus_or_none(cpus) - crio_cpus)
        return self.containers.note_exclusive_cpus(info, exclusive_cpus(info, cpus), crio_cpus)

    def _meet_running(self, pod: nri.Pod, container: nri.Container) -> Grant | None:
        self._note_exclusive_cpus(pod, container, describe.container_info(pod, container))
        return self._adopt_if_asked(pod, container, running=True)

    def _adopt_if_asked(
        self, pod: nri.Pod, container: nri.Container, running: bool = False
    ) -> Grant | None:
        """Grant a pool to a container that has none, if it asked for one.

        The hooks of a container's start set `running`, as its state does not show that yet.
        """
        ended = self.containers.phase(container.id) == Phase.STOPPED
        if (
            ended
            or container.state == nri.Container.STOPPED
            or not (proof := self.prove(container))
        ):
            return None
        info = describe.container_info(pod, container)
        if self._crio_cpus(pod, container, info) is not None:
            return None
        applicant = structs.replace(
            describe.applicant(pod, container, info, proof, self._runtime),
            running=running or describe.is_running(container),
            told_exclusive=describe.told_exclusive(container),
        )
        if container.state == nri.Container.CREATED and not running:
            self.containers.await_start(applicant)
            return None
        return self.intake.adopt(applicant)

    def _forget_pods(self, uids: Set[str]) -> None:
        if uids:
            self.containers.forget_pods(uids)
            self.refusals.forget_pods(uids)
            self.changes.publish(PodsEnded(uids))
