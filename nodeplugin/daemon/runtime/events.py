"""What the daemon does on each NRI call. The runtime waits meanwhile, so nothing here calls out."""

import logging
import os
from collections import deque
from collections.abc import Callable

from nodeplugin import names
from nodeplugin.daemon.enforcement.enforce import Enforcer
from nodeplugin.daemon.enforcement.upkeep import Upkeep
from nodeplugin.daemon.granting import claims
from nodeplugin.daemon.granting.claims import Claim
from nodeplugin.daemon.granting.confirm import KubeletChecks
from nodeplugin.daemon.granting.intake import Intake, Placement, as_found
from nodeplugin.daemon.granting.locality import Locality
from nodeplugin.daemon.node import Holder, Node, Runtime
from nodeplugin.daemon.runtime import replies
from nodeplugin.errors import OperationError
from nodeplugin.host.heap import give_back_free_memory
from nodeplugin.nri.plugin import Reply
from nodeplugin.placement.eligibility import SHARES_PER_CPU, why_not_exclusive
from nodeplugin.placement.grant import Grant
from nodeplugin.stubs import nri_pb2 as nri

log = logging.getLogger(__name__)


class Events:
    def __init__(
        self,
        node: Node,
        enforcer: Enforcer,
        locality: Locality,
        intake: Intake,
        upkeep: Upkeep,
        kubelet: KubeletChecks,
    ) -> None:
        self._node, self._enforcer, self._locality = node, enforcer, locality
        self._intake, self._upkeep, self._kubelet = intake, upkeep, kubelet
        # containerd can report the start of a short-lived container after its stop.
        self._lately_stopped = deque[str](maxlen=64)
        self._being_answered: Placement | None = None

    def configure(self, runtime: str, version: str) -> None:
        self._node.runtime = Runtime(runtime, version)

    def ready(self) -> None:
        node = self._node
        node.link = "up"
        node.counters.connections += 1
        node.problems.set("runtime", None)
        log.info("connected to %s %s; mixed containers: %d", *node.runtime, len(node.ledger))
        self._upkeep.check_all()
        self._kubelet.confirm(node.ledger)
        give_back_free_memory()  # Synchronize is by far our largest message
        node.changed()

    def disconnected(self, reason: str) -> None:
        node = self._node
        if node.link != "lost":
            node.link = "lost"
            node.link_lost.set()
        node.problems.set("runtime", f"{reason}; trying again. Is NRI enabled?")

    def answered(self, method: str, seconds: float) -> None:
        """A new grant is written down just after its answer, which then comes a third sooner.

        Both are one turn of the loop, so no other call, the container's start included, is between.
        """
        granted, self._being_answered = self._being_answered, None
        if granted:
            os.sched_yield()  # the runtime may have woken on our CPU
            self._kubelet.confirm([self._intake.enter(granted)])
        if observe := self._node.counters.on_nri_call:
            observe(method, seconds)

    def synchronize(self, state: nri.SynchronizeRequest) -> list[nri.Update]:
        node = self._node
        pods = {pod.id: pod for pod in state.pods}
        live = [c for c in state.containers if c.state != nri.Container.STOPPED]
        live.sort(key=lambda container: container.state != nri.Container.RUNNING)
        ids, uids = {container.id for container in live}, {pod.uid for pod in state.pods}
        self._forget_containers(lambda _, container_id: container_id not in ids, "it is gone")
        self._forget_pods(lambda sandbox_id: sandbox_id not in pods, lambda uid: uid not in uids)

        found = [(pods.get(container.pod_sandbox_id, nri.Pod()), container) for container in live]
        for pod, container in found:  # all exclusive CPUs are known before any pool is given out
            self._observe(pod, container, container.linux.resources.cpu.cpus)
        self._intake.unstarted.clear()
        for pod, container in found:
            if grant := node.ledger.get(container.id):
                if (current := as_found(grant, container)) != grant:
                    node.grants.put(current, publish=grant.leaving is None)
            elif container.state != nri.Container.CREATED:
                self._adopt_if_asked(pod, container)
            elif not self._left_to_crio(pod, container):
                self._intake.unstarted[container.id] = nri.Event(pod=pod, container=container)
        node.withdraw_unusable_cpus()
        node.grants.clear_unowned_tickets()
        return [update for container in live if (update := self._repair(container))]

    def _repair(self, container: nri.Container) -> nri.Update | None:
        node, cpu = self._node, container.linux.resources.cpu
        if not (grant := node.ledger.get(container.id)):
            return None
        if grant.site.had_quota:  # we may have been killed between lifting and telling
            self._enforcer.tell_systemd(grant.site.pod_cgroup)
        if grant.leaving is None:
            node.grants.repair_files(grant)
        # The kernel knows best: a restarted CRI-O reports the resources from creation.
        holds = self._enforcer.cpuset_holds(grant)
        if holds is None:
            holds = claims.cpus_or_none(cpu.cpus) == grant.cpuset
        limited = cpu.quota.value > 0 and node.cgroups.has_quota(grant.site.cgroup) is not False
        if holds and not limited:
            return None
        node.counters.repairs["container_quota" if holds else "cpuset"] += 1
        log.warning("%s: restoring cpuset %s with no quota", grant.request.name, grant.cpuset)
        return replies.update(grant, lift_quota=limited)

    def create(self, pod: nri.Pod, container: nri.Container) -> Reply:
        node, cpu = self._node, container.linux.resources.cpu
        # Exclusive CPUs that touch no pool can wait to be noted until the container starts.
        whole = not cpu.shares.value % SHARES_PER_CPU
        urgent = whole and node.is_shared(claims.cpus_or_none(cpu.cpus))
        narrowed = self._observe(pod, container, cpu.cpus) if urgent else []
        proof = claims.find_proof(container, node.run_dir)
        if not proof or self._left_to_crio(pod, container):
            return nri.CreateReply(update=map(replies.update, narrowed)) if narrowed else None
        try:
            claim = self._intake.open_claim(pod, container, proof)
            if self._intake.needs_preparing(claim):
                return self._prepare_and_admit(pod, container, claim, narrowed)
            return self._admit(claim, narrowed)
        except Exception as error:
            raise self._intake.refuse(pod, container, error) from None

    async def _prepare_and_admit(
        self, pod: nri.Pod, container: nri.Container, claim: Claim, narrowed: list[Grant]
    ) -> nri.CreateReply:
        try:
            return self._admit(await self._intake.prepare(pod, container, claim), narrowed)
        except Exception as error:
            raise self._intake.refuse(pod, container, error) from None

    def _admit(self, claim: Claim, narrowed: list[Grant]) -> nri.CreateReply:
        placement = self._intake.choose(claim)
        prototype = names.PROTOTYPE_RESOURCE in self._node.configured.config.resources
        reply = replies.adjustment(claim.request.exclusive, placement.pool.cpus, prototype)
        for each in narrowed:
            if current := self._node.ledger.get(each.id):
                reply.update.append(replies.update(current))
        self._being_answered = placement
        return reply

    def update(self, event: nri.Event) -> list[nri.Update]:
        pod, container, requested = event.pod, event.container, event.requested.cpu
        grant = self._node.ledger.get(container.id)
        if grant is None:
            narrowed = self._observe(pod, container, requested.cpus) if requested.cpus else []
            if adopted := self._adopt_if_asked(pod, container):
                narrowed.append(adopted)
            return [replies.update(each, lift_quota=each is adopted) for each in narrowed]
        # The exclusive CPUs come from our record, as CRI-O rewrites the request's cpuset.
        asked = claims.cpus_or_none(requested.cpus)
        if asked and not grant.request.exclusive <= asked:
            self._kubelet.confirm([grant], asked)
        limited = (requested.quota.value or container.linux.resources.cpu.quota.value) > 0
        return [replies.update(grant, lift_quota=limited)]

    def pod_started(self, pod: nri.Pod) -> None:
        self._locality.begin(pod)

    def pod_stopped(self, pod: nri.Pod) -> None:
        if pod.id:
            self._forget_containers(lambda sandbox_id, _: sandbox_id == pod.id, "its pod stopped")
        self._forget_pods(lambda sandbox_id: sandbox_id == pod.id, lambda uid: uid == pod.uid)

    def starting(self, pod: nri.Pod, container: nri.Container) -> None:
        node = self._node
        self._observe(pod, container, container.linux.resources.cpu.cpus)
        # One that asked and has no grant was created without us.
        grant = node.ledger.get(container.id) or self._adopt_if_asked(pod, container)
        if grant and not grant.bound:
            if node.grants.lacks_files(grant):
                node.grants.repair_files(grant)
            if not node.run_dir.is_published(grant.site.ticket):  # CRI-O starts it all the same
                message = f"cannot write its files in {node.run_dir.path}; make room there"
                raise OperationError(f"{grant.request.name}: {message}")
            self._intake.bind(grant)

    def started(self, pod: nri.Pod, container: nri.Container) -> None:
        self.changed(pod, container)
        if (grant := self._node.ledger.get(container.id)) and not grant.bound:
            self._intake.bind(grant)  # we connected in the middle of its start

    def changed(self, pod: nri.Pod, container: nri.Container) -> None:
        if not self._node.ledger.get(container.id):
            self._adopt_if_asked(pod, container)
        if self._node.ledger.get(container.id):
            self._upkeep.check([container.id])

    def stopped(self, pod: nri.Pod, container: nri.Container) -> None:
        self._lately_stopped.append(container.id)
        self._node.grants.release(container.id, "it stopped")
        self._intake.forget(container.id)
        self._node.left_to_crio.pop(container.id, None)
        self._node.let_go(lambda _, holder: holder.container_id == container.id)

    def _adopt_if_asked(self, pod: nri.Pod, container: nri.Container) -> Grant | None:
        proof = claims.find_proof(container, self._node.run_dir)
        stopped = container.state == nri.Container.STOPPED or container.id in self._lately_stopped
        if not proof or stopped or self._left_to_crio(pod, container):
            return None
        self._upkeep.check([container.id])
        return self._intake.adopt(pod, container, proof)

    def _observe(self, pod: nri.Pod, container: nri.Container, cpus: str) -> list[Grant]:
        """Note any container's exclusive CPUs, and return the grants that lost a CPU to it."""
        node = self._node
        shares = container.linux.resources.cpu.shares.value
        if shares % SHARES_PER_CPU or not cpus:
            return []
        grant = node.ledger.get(container.id)
        exclusive = grant.request.exclusive if grant else claims.cpus_or_none(cpus)
        request = claims.identify(pod, container, exclusive)
        if self._left_to_crio(pod, container):
            node.left_to_crio[container.id] = claims.as_crio_serves_it(pod, container)
        if why_not_exclusive(pod.linux.cgroup_parent, shares, exclusive):
            return []
        holder = Holder(container.id, request.name, exclusive)
        sandbox_id = container.pod_sandbox_id or pod.id
        narrowed = node.hold(sandbox_id, request.container or container.id, holder)
        if narrowed:  # an error reply carries no updates
            self._upkeep.check(grant.id for grant in narrowed)
        return narrowed

    def _left_to_crio(self, pod: nri.Pod, container: nri.Container) -> bool:
        if self._node.runtime.name != "cri-o":
            return False
        name = claims.identify(pod, container).container
        return pod.annotations.get(f"cpu-shared.crio.io/{name}") == "enable"

    def _forget_containers(self, gone: Callable[[str, str], bool], why: str) -> None:
        """`gone` takes a sandbox id and a container id."""
        node = self._node
        for grant in node.ledger:
            if gone(grant.site.sandbox_id, grant.id):
                node.grants.release(grant.id, why)
        for container_id, event in list(self._intake.unserved.items()):
            if gone(event.pod.id, container_id):
                self._intake.forget(container_id)
        node.left_to_crio = {
            key: g for key, g in node.left_to_crio.items() if not gone(g.site.sandbox_id, key)
        }
        node.let_go(lambda sandbox_id, holder: gone(sandbox_id, holder.container_id))

    def _forget_pods(
        self, sandbox_gone: Callable[[str], bool], uid_gone: Callable[[str], bool]
    ) -> None:
        self._locality.forget(sandbox_gone)
        self._node.refusals.forget_pods(uid_gone)
        for slot in [slot for slot in self._intake.disowned if uid_gone(slot[0])]:
            del self._intake.disowned[slot]
