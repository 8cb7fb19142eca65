"""Why a kubelet would refuse a file that our own, more forgiving reader takes.

Go's YAML parser is a port of libyaml, so libyaml is asked.
"""

import re
from collections.abc import Iterator

import yaml

from nodeplugin.config.kubelet.keys import ENFORCED, KEYS, OPTIONS
from nodeplugin.text import quote, shorten

# Unquoted, these are a boolean or a number, where the kubelet wants text.
_NOT_TEXT = re.compile(
    r"[yYnN]|[Yy]es|YES|[Nn]o|NO|[Tt]rue|TRUE|[Ff]alse|FALSE|[Oo]n|ON|[Oo]ff|OFF"
    r"|[-+]?[0-9][0-9_]*(\.[0-9]*)?"
)


def refusals(data: bytes) -> Iterator[str]:
    """`data` is a KubeletConfiguration that `parse_documents` has found to be within the limits."""
    try:
        root = next(yaml.compose_all(data, yaml.CBaseLoader), None)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        yield f"line {line}: {shorten(error.problem)}; lay it out with plain spaces"
        return
    except yaml.YAMLError:
        yield "it is not UTF-8 text; save it as that"
        return
    fields = _members(root)
    if "kind" not in fields:
        yield "its keys are not seen as keys; lay it out with plain spaces"
    texts = {key: node for key, node in fields.items() if key in KEYS - {OPTIONS, ENFORCED}}
    for key, node in (texts | _members(fields.get(OPTIONS))).items():
        if isinstance(node, yaml.ScalarNode) and not node.style and _NOT_TEXT.fullmatch(node.value):
            yield f"{shorten(key)}: {shorten(node.value)} must be text; write {quote(node.value)}"


def _members(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}
