"""Translates an OpenShift `PerformanceProfile` into our config and the kubelet's settings."""

import re

from nodeplugin import names
from nodeplugin.config.documents import Value, dig, parse_documents
from nodeplugin.config.letter_case import check_keys
from nodeplugin.config.values import parse_cpus
from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.text import quote, shorten

KIND = "PerformanceProfile"
# These two annotations give settings of ours for which a profile has no field.
SPLIT_ANNOTATION = names.PREFIX + "split-by"
POOL_ANNOTATION = names.PREFIX + "shared-cpus"  # the part of spec.cpu.reserved that is the pool
KUBELET_ANNOTATION = "kubeletconfig.experimental"
MAX_EMBEDDED = 8  # files inside strings; each may be as large as the limits allow

_PLACEHOLDER = re.compile(r"\$|\{\{|<[^<>\n]*>")
_EMBEDDED = re.compile(rf"""kind["']?\s*:\s*["']?{KIND}\b""")
_OPERATOR = "performance.openshift.io/"
_DRA_ANNOTATION = _OPERATOR + "dra-resource-management"
_CPU_SETS = ("reserved", "isolated", "shared", "offlined", "ovsDpdk")
_TRANSLATED = {"cpu": _CPU_SETS, "numa": ("topologyPolicy",), "workloadHints": ("mixedCpus",)}
# These fields and annotations are translated here, or leave the kubelet's CPU settings alone.
# Any other may change those settings.
_FIELDS = {
    "": (
        *("cpu", "numa", "workloadHints", "hardwareTuning", "hugepages", "net", "nodeSelector"),
        *("machineConfigLabel", "machineConfigPoolSelector", "realTimeKernel", "kernelPageSize"),
        *("additionalKernelArgs", "globallyDisableIrqLoadBalancing"),
    ),
    "cpu": (*_CPU_SETS, "balanceIsolated"),
    "numa": ("topologyPolicy",),
    "workloadHints": ("mixedCpus", "highPowerConsumption", "realTime", "perPodPowerManagement"),
}
_ANNOTATIONS = (
    *("dra-resource-management", "cpu-load-balancing-ovs-dpdk", "exec-cpu-affinity"),
    *("enable-physical-dev-rps", "enable-rps", "pause-reconcile", "weak-owner-reference-name"),
)


def is_profile(document: Value) -> bool:
    return dig(document, "kind") == KIND


def find_profiles(documents: list[Value]) -> list[Value]:
    """Return the profiles in the documents, including those that another object wraps.

    A wrapper may be a list, a policy or a template, and may hold the profile as YAML in a string.
    """
    found = [document for document in documents if is_profile(document)]
    pending = [document for document in documents if not is_profile(document)]
    embedded = 0
    while pending:
        value = pending.pop()
        if is_profile(value):
            found += [value] if dig(value, "spec") else []  # with no spec, it is a reference
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            if str(value.get("complianceType")).lower() != "mustnothave":
                # Metadata and status hold references, and copies of what was applied earlier.
                pending += (
                    item for key, item in value.items() if key not in ("metadata", "status")
                )
        elif value and _EMBEDDED.search(value):
            if (embedded := embedded + 1) > MAX_EMBEDDED:
                raise BadInputError(f"it holds over {MAX_EMBEDDED} profiles; keep this node's")
            pending += (each for each in _parse_embedded(value) if not isinstance(each, str))
    return found


def _parse_embedded(text: str) -> list[Value]:
    try:
        return parse_documents(text.encode(errors="replace"), last_wins=True)
    except BadInputError as error:
        raise BadInputError(f"the {KIND} inside it: {error}") from None


def as_config(profile: Value) -> Value:
    """Return the document of our own config that gives the same pool as the profile."""
    _check_letter_case(profile)
    sets = _cpu_sets(profile)
    pool = sets["shared"] or _pool_inside(profile, sets["reserved"])
    if not pool:
        raise BadInputError(
            f"this {KIND} has no shared set; add spec.cpu.shared, or name a part of "
            f"spec.cpu.reserved in the annotation {POOL_ANNOTATION}, or run nodeplugin plan"
        )
    for other in ("isolated", "offlined", "ovsDpdk"):
        if both := sets["shared"] & sets[other]:
            raise BadInputError(
                f"spec.cpu.shared {quote(sets['shared'])} and spec.cpu.{other} "
                f"{quote(sets[other])} overlap on CPU {shorten(both)}; keep each CPU in one set"
            )
    return {
        "sharedCpus": str(pool),
        "reservedCpus": str(sets["reserved"] if sets["shared"] else sets["reserved"] - pool),
        "splitBy": _annotation(profile, SPLIT_ANNOTATION) or "none",
    }


def _pool_inside(profile: Value, reserved: CpuSet) -> CpuSet:
    try:
        pool = parse_cpus(_annotation(profile, POOL_ANNOTATION))
    except BadInputError as error:
        raise BadInputError(f"annotation {POOL_ANNOTATION}: {error}") from None
    if outside := pool - reserved:
        raise BadInputError(
            f"annotation {POOL_ANNOTATION} has CPU {shorten(outside)}, which is not in "
            f"spec.cpu.reserved {quote(reserved)}; add it there"
        )
    return pool


def _annotation(profile: Value, name: str) -> Value:
    return dig(profile, "metadata", "annotations", name)


def as_kubelet_config(profile: Value) -> dict[str, Value]:
    """Return the settings that OpenShift gives the kubelet for this profile."""
    _check_letter_case(profile)
    sets = _cpu_sets(profile)
    extra = _kubelet_annotation(profile)
    if _leaves_cpus_to_dra(profile):
        return extra | {"cpuManagerPolicy": "none"}
    mixed = str(dig(profile, "spec", "workloadHints", "mixedCpus")).lower() == "true"
    reserved = sets["reserved"] | sets["ovsDpdk"]
    topology = dig(profile, "spec", "numa", "topologyPolicy") or "best-effort"
    options: dict[str, Value] = {}
    if topology == "single-numa-node":
        options["full-pcpus-only"] = "true"
    if isinstance(given := extra.get("cpuManagerPolicyOptions"), dict):
        options |= given
    return extra | {
        "cpuManagerPolicy": "static",
        "cpuManagerPolicyOptions": options,
        "reservedSystemCPUs": str(reserved | sets["shared"] if mixed else reserved),
        "topologyManagerPolicy": topology,
    }


def _leaves_cpus_to_dra(profile: Value) -> bool:
    return str(_annotation(profile, _DRA_ANNOTATION)).lower() == "true"


def untranslated(profile: Value) -> list[str]:
    """Return the profile's fields and annotations whose effect on the kubelet we do not know."""
    found = []
    for section, known in _FIELDS.items():
        path = ("spec", section) if section else ("spec",)
        if isinstance(fields := dig(profile, *path), dict):
            # The API server drops a known name in the wrong case, so that changes nothing.
            strange = (name for name in fields if name.lower() not in map(str.lower, known))
            found += [".".join((*path, name)) for name in strange]
    if isinstance(annotations := dig(profile, "metadata", "annotations"), dict):
        theirs = (name for name in annotations if name.startswith(_OPERATOR))
        found += [name for name in theirs if name.removeprefix(_OPERATOR) not in _ANNOTATIONS]
    return found


def _check_letter_case(profile: Value) -> None:
    check_keys(profile, ("metadata", "spec"))
    check_keys(dig(profile, "metadata"), ["annotations"])
    annotations = SPLIT_ANNOTATION, POOL_ANNOTATION, KUBELET_ANNOTATION, _DRA_ANNOTATION
    check_keys(dig(profile, "metadata", "annotations"), annotations)
    for section, known in _TRANSLATED.items():
        check_keys(dig(profile, "spec"), [section])
        check_keys(dig(profile, "spec", section), known)


def _cpu_sets(profile: Value) -> dict[str, CpuSet]:
    sets = {}
    faults = []
    for name in _CPU_SETS:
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
    text = _annotation(profile, KUBELET_ANNOTATION) or "{}"
    data = text.encode(errors="replace") if isinstance(text, str) else b""
    try:
        documents = parse_documents(data, last_wins=True)
    except BadInputError as error:
        raise BadInputError(f"annotation {KUBELET_ANNOTATION}: {error}") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise BadInputError(f"annotation {KUBELET_ANNOTATION} {quote(text)} must be a JSON object")
    return documents[0]
