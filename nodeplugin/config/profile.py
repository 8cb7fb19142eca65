"""What an OpenShift `PerformanceProfile` means for us and for the kubelet."""

import re

from nodeplugin import names
from nodeplugin.config.documents import Value, dig, parse_documents
from nodeplugin.config.settings import parse_cpus
from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.text import quote, shorten

KIND = "PerformanceProfile"
SPLIT_ANNOTATION = names.PREFIX + "split-by"  # a profile has no field for it
KUBELET_ANNOTATION = "kubeletconfig.experimental"
_PLACEHOLDER = re.compile(r"\$|\{\{|<[^<>\n]*>")


def is_profile(document: Value) -> bool:
    return dig(document, "kind") == KIND


def as_config(profile: Value) -> Value:
    """The same pool, written as our own config."""
    sets = _cpu_sets(profile)
    if not sets["shared"]:
        raise BadInputError(
            f"this {KIND} has no shared set; add spec.cpu.shared, with CPUs taken out of "
            "spec.cpu.isolated, and spec.workloadHints.mixedCpus: true, or run nodeplugin plan"
        )
    for other in ("isolated", "offlined"):
        if both := sets["shared"] & sets[other]:
            raise BadInputError(
                f"spec.cpu.shared {quote(sets['shared'])} and spec.cpu.{other} "
                f"{quote(sets[other])} overlap on CPU {shorten(both)}; keep each CPU in one set"
            )
    return {
        "sharedCpus": str(sets["shared"]),
        "reservedCpus": str(sets["reserved"]),
        "splitBy": dig(profile, "metadata", "annotations", SPLIT_ANNOTATION) or "none",
    }


def as_kubelet_config(profile: Value) -> dict[str, Value]:
    """The settings that OpenShift gives the kubelet for this profile."""
    sets = _cpu_sets(profile)
    mixed = str(dig(profile, "spec", "workloadHints", "mixedCpus")).lower() == "true"
    topology = dig(profile, "spec", "numa", "topologyPolicy") or "best-effort"
    extra = _kubelet_annotation(profile)
    options: dict[str, Value] = {}
    if topology == "single-numa-node":
        options["full-pcpus-only"] = "true"
    if isinstance(given := extra.get("cpuManagerPolicyOptions"), dict):
        options |= given
    return extra | {
        "cpuManagerPolicy": "static",
        "cpuManagerPolicyOptions": options,
        "reservedSystemCPUs": str(sets["reserved"] | sets["shared"] if mixed else sets["reserved"]),
        "topologyManagerPolicy": topology,
    }


def _cpu_sets(profile: Value) -> dict[str, CpuSet]:
    sets = {}
    faults = []
    for name in ("reserved", "isolated", "shared", "offlined"):
        value = dig(profile, "spec", "cpu", name)
        if isinstance(value, str) and _PLACEHOLDER.search(value):
            faults.append(
                f"spec.cpu.{name} {quote(value)} is a placeholder; fill in the template with "
                "a CPU list, such as nodeplugin plan proposes"
            )
            continue
        try:
            sets[name] = parse_cpus(value)
        except BadInputError as error:
            faults.append(f"spec.cpu.{name}: {error}")
    if faults:
        raise BadInputError("\n".join(faults))
    return sets


def _kubelet_annotation(profile: Value) -> dict[str, Value]:
    text = dig(profile, "metadata", "annotations", KUBELET_ANNOTATION) or "{}"
    try:
        documents = parse_documents(text.encode(errors="replace")) if isinstance(text, str) else []
    except BadInputError as error:
        raise BadInputError(f"annotation {KUBELET_ANNOTATION}: {error}") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise BadInputError(f"annotation {KUBELET_ANNOTATION} {quote(text)} must be a JSON object")
    return documents[0]
