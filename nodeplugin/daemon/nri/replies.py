"""The changes that we ask of the runtime."""

from collections.abc import Mapping

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.placement import crio
from nodeplugin.placement.grant import Grant
from nodeplugin.store.blockers import MOUNT_OPTIONS
from nodeplugin.stubs import nri_pb2 as nri

UNLIMITED = -1


def adjustment(
    exclusive: CpuSet, shared: CpuSet, shared_variables: tuple[str, ...]
) -> nri.CreateReply:
    """Build the answer to a creation that gets a pool."""
    reply = nri.CreateReply()
    adjust = reply.adjust
    cpu = adjust.linux.resources.cpu
    cpu.cpus = str(exclusive | shared)
    cpu.quota.value = UNLIMITED
    add, shared_list, exclusive_list = adjust.env.add, str(shared), str(exclusive)
    for key in shared_variables:
        add(key=key, value=shared_list)
    for key in names.EXCLUSIVE_VARIABLES:
        add(key=key, value=exclusive_list)
    return reply


def unblock(reply: nri.CreateReply, mounts: Mapping[str, str]) -> None:
    """Add to a creation's answer the mounts that take the place of its blockers."""
    for destination, source in mounts.items():
        reply.adjust.mounts.add(
            destination=destination, type="bind", source=source, options=MOUNT_OPTIONS
        )


def empty_crio_variable(reply: nri.CreateReply) -> None:
    """Add to a creation's answer that CRI-O's variable be empty, which CRI-O takes for unset.

    NRI cannot remove a variable that the pod or its image has set. Its mark for removal only takes
    the name from an earlier plugin, with which we would otherwise conflict.
    """
    reply.adjust.env.add(key=f"-{crio.VARIABLE}")
    reply.adjust.env.add(key=crio.VARIABLE, value="")


def update(grant: Grant, lift_quota: bool = False, set_cpus: bool = True) -> nri.Update:
    # NRI skips an empty cpuset.
    change = cpuset_update(grant.id, grant.cpuset if set_cpus else NO_CPUS)
    if lift_quota:
        change.linux.resources.cpu.quota.value = UNLIMITED
    return change


def cpuset_update(container_id: str, cpus: CpuSet) -> nri.Update:
    # On CRI-O, a failed update would otherwise fail the call that it rides on.
    change = nri.Update(container_id=container_id, ignore_failure=True)
    change.linux.resources.cpu.cpus = str(cpus)
    return change
