"""CRI-O's annotations, and which of them a mixed container cannot have where CRI-O acts on them."""

from collections.abc import Collection, Mapping

from nodeplugin import names
from nodeplugin.placement.annotations import Wishes
from nodeplugin.placement.knobs import Offers

ISOLATES = "cpu-load-balancing"
# CRI-O's feature for each of our knobs. There, they reach the pool too.
KNOBS = {
    names.INTERRUPTS: "irq-load-balancing",
    names.WAKE_LATENCY: "cpu-c-states",
    names.GOVERNOR: "cpu-freq-governor",
}


def serves(annotations: Mapping[str, str], container: str) -> bool:
    """Say whether CRI-O's own feature gives that container its shared CPUs."""
    return annotations.get(f"cpu-shared.crio.io/{container}") == "enable"


def values(annotations: Mapping[str, str], container: str) -> dict[str, str]:
    def value(feature: str) -> str:
        key = f"{feature}.crio.io"
        return annotations.get(f"{key}/{container}") or annotations.get(key, "")

    return {f: text for f in (ISOLATES, *KNOBS.values()) if (text := value(f))}


def features(given: Mapping[str, str]) -> tuple[str, ...]:
    """Return the CRI-O features that these annotation values switch on."""
    return tuple(f for f, text in given.items() if f != ISOLATES or text in ("disable", "true"))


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
