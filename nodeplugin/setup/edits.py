"""Edits the text of other programs' config files, and keeps the rest, comments included."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from nodeplugin.discovery.containerd_config import CRI, NRI, ContainerdConfig


class CannotActError(Exception):
    """The plan cannot be carried out on this node. Nothing has been changed."""


def containerd_files(
    config: ContainerdConfig, text_of: Callable[[str], str], nri: bool, cdi: bool
) -> dict[str, str]:
    """Switch on NRI, CDI or both, each in the file that decides it. Return the texts by path."""
    documents: dict[str, Any] = {}

    def document(path: str) -> Any:
        if path not in documents:
            documents[path] = tomlkit.parse(text_of(path).removeprefix("\N{BYTE ORDER MARK}"))
        return documents[path]

    try:
        if not any(config.files.values()):
            document(config.path)["version"] = 2
            config = replace(config, files={config.path: {"version": 2}})
        if config.version < 2:
            raise CannotActError(
                f"{config.path} has no line version = 2, so it is in containerd's oldest format; "
                "add that line at the top, with long names for all plugins"
            )
        switches = [(config.setting(NRI, "disable"), False)] * nri
        for setting, value in switches + [(config.setting(CRI, "enable_cdi"), True)] * cdi:
            _, plugin, key = setting.keys
            _set(document(setting.source), plugin, key, value)
        for path in config.disabling(NRI) if nri else ():
            while NRI in (disabled := document(path)["disabled_plugins"]):
                disabled.remove(NRI)
        return {path: tomlkit.dumps(each) for path, each in documents.items()}
    except (TOMLKitError, AttributeError, TypeError) as error:
        raise CannotActError(f"containerd's config cannot be read as TOML ({error})") from None


def _set(document: Any, plugin: str, key: str, value: bool) -> None:
    if "plugins" not in document:
        document["plugins"] = tomlkit.table(is_super_table=True)
    if plugin in document["plugins"]:
        document["plugins"][plugin][key] = value
    else:
        document["plugins"][plugin] = {key: value}


def environment_file(text: str, name: str, value: str) -> str:
    """Return a systemd environment file with an assignment added at the end, where it wins."""
    escaped = re.sub(r'(["\\$`])', r"\\\1", value)
    # The blank line ends a last line that has no newline, or that ends in a backslash.
    gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
    return f'{text}{gap}# Added by nodeplugin setup.\n{name}="{escaped}"\n'
