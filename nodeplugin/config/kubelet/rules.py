"""Finds why a kubelet would refuse a file that our own, more forgiving reader accepts.

Go's YAML parser is a port of libyaml, so the file is parsed again with libyaml, where PyYAML
was built with it.
"""

import re
from collections.abc import Iterator

import yaml

from nodeplugin.config.kubelet.keys import (
    AMOUNT_OF_FLAG,
    ENFORCED,
    FAIL_CGROUP_V1,
    KEYS,
    OPTIONS,
    YAML_FALSE,
    YAML_TRUE,
)
from nodeplugin.config.kubelet.settings import KubeletFault, Origin
from nodeplugin.text import quote, shorten

_TEXT_KEYS = KEYS - {OPTIONS, ENFORCED, FAIL_CGROUP_V1}
# Without quotes, these values read as a boolean or a number, where the kubelet wants text.
_NOT_TEXT = re.compile("|".join([*YAML_TRUE, *YAML_FALSE, r"[-+]?[0-9][0-9_]*(\.[0-9]*)?"]))
_BOOLEAN_OR_NULL = (*YAML_TRUE, *YAML_FALSE, "", "~", "null", "Null", "NULL")
_USE_SPACES = "lay it out with plain spaces"


def refusals(path: str, data: bytes) -> Iterator[KubeletFault]:
    """Yield each reason for which the kubelet would refuse this KubeletConfiguration file.

    The caller must have passed `data` through `parse_documents`, which checks size and depth.
    """
    origin = Origin(path)
    try:
        root = _first_document(data)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        yield KubeletFault(origin, f"line {line}: {shorten(error.problem)}", _USE_SPACES)
        return
    except yaml.YAMLError:
        yield KubeletFault(origin, "it is not UTF-8 text", "save it as that")
        return
    fields = _members(root)
    if "kind" not in fields:
        yield KubeletFault(origin, "its keys are not seen as keys", _USE_SPACES)
    texts = {key: node for key, node in fields.items() if key in _TEXT_KEYS}
    for name in AMOUNT_OF_FLAG.values():
        texts |= {f"{name}.{key}": node for key, node in _members(fields.get(name)).items()}
    for key, node in (texts | _members(fields.get(OPTIONS))).items():
        if isinstance(node, yaml.ScalarNode) and not node.style and _NOT_TEXT.fullmatch(node.value):
            cause = f"{shorten(key)}: {shorten(node.value)} must be text"
            yield KubeletFault(origin, cause, f"write {quote(node.value)}")
    if switch := fields.get(FAIL_CGROUP_V1):
        is_plain = isinstance(switch, yaml.ScalarNode) and not switch.style
        if not (is_plain and switch.value in _BOOLEAN_OR_NULL):
            cause = f"{FAIL_CGROUP_V1} must be true or false"
            yield KubeletFault(origin, cause, "write one of those, without quotes")


def _first_document(data: bytes) -> yaml.Node | None:
    loader = getattr(yaml, "CBaseLoader", None)
    if not loader:
        # PyYAML's own parser takes no tab as a blank. Go's takes all but those that indent a block.
        is_json = data.lstrip().startswith(b"{")
        data = re.sub(rb"(?s).+" if is_json else rb"\S.*", lambda t: t[0].expandtabs(1), data)
    root: yaml.Node | None = next(yaml.compose_all(data, loader or yaml.BaseLoader), None)
    return root


def _members(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}
