"""What CRI-O does for its annotations and its variable, and what follows for our containers."""

from collections.abc import Collection, Mapping

from nodeplugin import names
from nodeplugin.config.kubelet.keys import Version
from nodeplugin.cpuset import CpuSet
from nodeplugin.placement.annotations import Wishes
from nodeplugin.placement.knobs import Offers

# CRI-O adds the CPUs in this variable to each update of any container, whoever has set it.
VARIABLE = names.SHARED_VARIABLES[1]
ISOLATES = "cpu-load-balancing"
# CRI-O's feature for each of our knobs. There, they reach the pool too.
KNOBS = {
    names.INTERRUPTS: "irq-load-balancing",
    names.WAKE_LATENCY: "cpu-c-states",
    names.GOVERNOR: "cpu-freq-governor",
}
# The values on which CRI-O acts. For the other two features, it acts on any value.
_SWITCHES = {
    ISOLATES: ("disable", "true"),
    KNOBS[names.INTERRUPTS]: ("disable", "true", "housekeeping"),
}
_SHARES_CPUS_SINCE = (1, 28, 3)
_NEEDS_RUNTIME_CLASS_SINCE = (1, 34)
_SWITCHES_PER_CONTAINER_SINCE = (1, 36, 4)


def is_asked(annotations: Mapping[str, str], container: str) -> bool:
    """Say whether that container asks CRI-O's own feature for shared CPUs."""
    return annotations.get(f"cpu-shared.crio.io/{container}") == "enable"


def runs_hook(version: Version | None, runtime_class: str) -> bool:
    """Say whether CRI-O runs the hook that gives shared CPUs, for a pod that asks for them.

    A newer CRI-O looks the pod's runtime handler up by name, and a pod with no class names none.
    A CRI-O of unknown version is taken to run the hook.
    """
    if version is None:
        return True
    return version >= _SHARES_CPUS_SINCE and (
        bool(runtime_class) or version < _NEEDS_RUNTIME_CLASS_SINCE
    )


def aliases(annotations: Mapping[str, str], container: str) -> dict[str, str]:
    """Return the values of CRI-O's annotations, as we read them under another runtime."""
    return {
        f: text for f in (ISOLATES, *KNOBS.values()) if (text := _own(annotations, f, container))
    }


def features(
    annotations: Mapping[str, str], container: str, version: Version | None
) -> tuple[str, ...]:
    """Return the features that the annotations switch on in this version of CRI-O.

    If the version is unknown, return those that are on in every version.
    """

    def is_on(feature: str) -> bool:
        for_pod = annotations.get(f"{feature}.crio.io", "")
        if feature not in _SWITCHES:
            return bool(for_pod)
        old, new = (
            v in _SWITCHES[feature] for v in (for_pod, _own(annotations, feature, container))
        )
        if version is None:
            return old and new
        return new if version >= _SWITCHES_PER_CONTAINER_SINCE else old

    return tuple(filter(is_on, (ISOLATES, *KNOBS.values())))


def _own(annotations: Mapping[str, str], feature: str, container: str) -> str:
    key = f"{feature}.crio.io"
    return annotations.get(f"{key}/{container}", annotations.get(key, ""))


def without_added(
    sent: CpuSet, current: CpuSet, added: CpuSet, own: CpuSet, others: CpuSet
) -> CpuSet:
    """Take the CPUs that CRI-O has `added` for a container's variable out of an update's cpuset.

    `own` are the container's exclusive CPUs, and `others` those of the other containers. What the
    kubelet sent is lost, so the container goes without the added CPUs unless it would have none.
    """
    cpus = current if sent <= added else sent  # a resize has no cpuset of its own
    return (cpus - (added - own) or cpus) - (others - own)


def refusal(switched_on: Collection[str]) -> str | None:
    if ISOLATES not in switched_on:
        return None
    return (
        f"{ISOLATES}.crio.io would isolate the shared pool too; remove it, or use "
        f"OpenShift's own {names.OPENSHIFT_RESOURCE}"
    )


def offers_beside(switched_on: Collection[str], wishes: Wishes, offers: Offers) -> Offers:
    """Withhold each knob that CRI-O tunes for this container too.

    CRI-O and we would each save the other's value as the original.
    """
    return dict(offers) | {
        knob: f"{feature}.crio.io has CRI-O tune the same; keep one of the two"
        for knob in wishes.knobs
        if (feature := KNOBS[knob.partition(":")[0]]) in switched_on
    }
