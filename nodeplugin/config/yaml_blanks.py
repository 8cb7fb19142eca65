"""Turns the tabs and no-break spaces in a YAML text's layout into spaces.

Editors and web pages put them there, and YAML rejects them.
"""

import re

import yaml

from nodeplugin.config import yaml_loader
from nodeplugin.errors import BadInputError

_INDENTATION = re.compile(r"(?<![^\r\n])[-\t \xa0]+")  # a list's dashes are part of it
_AS_INDENTATION = str.maketrans({"\t": "    ", "\xa0": " "})
_AS_SPACE = str.maketrans("\t\xa0", "  ")
_BLOCK_HEADER = re.compile(r"[|>][^\r\n]*")
_LEADING_TABS = re.compile(r"(?<![^\r\n])\t+")


def tabbed_line(text: str, near: int = 1) -> int | None:
    """Return the number of the nearest line that has a tab in its indentation, or None."""
    lines = enumerate(text.splitlines(), 1)
    tabbed = (number for number, line in lines if re.match(r"[- ]*\t[-\s]*+[^#]", line))
    return min(tabbed, key=lambda number: abs(number - near), default=None)


def mixes_tabs_and_spaces(text: str) -> bool:
    return bool(tabbed_line(text) and re.search(r"(?<![^\r\n]) +[^\s#]", text))


def may_have_wide_tabs(text: str) -> bool:
    """Tell whether an editor may have put a tab for each eight spaces, and left shorter runs."""
    return bool(
        _LEADING_TABS.search(text) and re.search(r"(?<![^\r\n])(?: {5}| {4}-) *[^\s#]", text)
    )


def with_wide_tabs(text: str) -> str:
    return _LEADING_TABS.sub(lambda found: found[0].expandtabs(8), text)


def lay_out_with_spaces(text: str) -> str:
    """Return `text` with only spaces in its layout. Values and line numbers do not change."""
    text = _INDENTATION.sub(lambda found: found[0].translate(_AS_INDENTATION), text)
    spaced = text.translate(_AS_SPACE)
    if spaced == text:
        return text
    try:
        list(yaml_loader.compose_all(spaced))  # the scan below has no limits of its own
    except (yaml.YAMLError, BadInputError):
        return spaced  # the caller's load reports the fault
    parts, done = [], 0
    for token in yaml.scan(spaced, yaml.BaseLoader):
        if isinstance(token, yaml.ScalarToken) and token.start_mark and token.end_mark:
            start, end = token.start_mark.index, token.end_mark.index
            start = header.end() if (header := _BLOCK_HEADER.match(spaced, start)) else start
            value = text[start:end]
            if token.plain and "\t" in value:  # PyYAML takes a tab only in quotes
                value = "'" + value.replace("'", "''") + "'"
            parts += [spaced[done:start], value]
            done = end
    return "".join(parts) + spaced[done:]
