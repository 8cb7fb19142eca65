"""Finds the kubelet's settings in a file that a person gives, whichever object wraps them."""

from nodeplugin.config import profile
from nodeplugin.config.documents import Value, dig, objects, parse_documents
from nodeplugin.config.kubelet.keys import OPTIONS, RESERVED, Fields, all_unknown, own_fields
from nodeplugin.errors import BadInputError
from nodeplugin.text import quote


def file_fields(documents: list[Value]) -> Fields:
    given, profiles = objects(documents), profile.find_profiles(documents)
    # Count the configs before reading them, as each may be as large as the limits allow.
    _at_most_one(len(profiles) + sum(map(_is_kubeadms_map, given)))
    found = [own_fields(inner) for each in given if isinstance(inner := _unwrap(each), dict)]
    found += map(_profile_fields, profiles)
    if not found:
        raise BadInputError(
            "it holds no kubelet settings; give a KubeletConfiguration, a KubeletConfig or a "
            f"{profile.KIND}"
        )
    _at_most_one(len(found))
    return found[0]


def _at_most_one(configs: int) -> None:
    if configs > 1:
        raise BadInputError(f"it holds {configs} kubelet configs; keep this node's")


def _is_kubeadms_map(document: Value) -> bool:
    return dig(document, "kind") == "ConfigMap" and bool(dig(document, "data", "kubelet"))


def _profile_fields(given: Value) -> Fields:
    fields = own_fields(profile.as_kubelet_config(given))
    if strange := profile.untranslated(given):
        return all_unknown(f"the profile has {quote(strange[0])}, which may change its settings")
    # A profile is laid over the cluster's own kubelet config, which leaves these two keys unset.
    unset: Fields = {OPTIONS: None, "topologyManagerScope": None} if RESERVED in fields else {}
    return all_unknown("a profile does not say") | unset | fields


def _unwrap(document: Value) -> Value:
    kind = dig(document, "kind")
    if kind == "KubeletConfig":
        return dig(document, "spec", "kubeletConfig") or {}
    if kind == "ConfigMap" and isinstance(text := dig(document, "data", "kubelet"), str):
        return next(iter(parse_documents(text.encode(errors="replace"), last_wins=True)), None)
    if kind == "KubeletConfiguration" or (kind is None and any(own_fields(document).values())):
        return document  # or a fragment of one
    return dig(document, "kubeletconfig") if kind is None else None  # as /configz serves it
