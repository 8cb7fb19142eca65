"""Edits the text of other programs' config files, and keeps the rest, comments included."""

import re
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from nodeplugin.discovery.runtime_files import CRI_PLUGINS

_NRI_PLUGIN = "io.containerd.nri.v1.nri"


class CannotActError(Exception):
    """The plan cannot be carried out on this node. Nothing has been changed."""


def containerd_config(text: str, nri: bool, cdi: bool) -> str:
    """Return containerd's config with NRI, CDI or both switched on."""
    try:
        config: Any = tomlkit.parse(text)
        if not config:
            config["version"] = 2
        if not isinstance(version := config.get("version"), int) or version < 2:
            raise CannotActError("containerd's config is not of version 2 or later")
        cri_plugin = CRI_PLUGINS[version >= 3]
        switches = {_NRI_PLUGIN: ("disable", False)} if nri else {}
        switches |= {cri_plugin: ("enable_cdi", True)} if cdi else {}
        for plugin, (key, value) in switches.items():
            if "plugins" not in config:
                config["plugins"] = tomlkit.table(is_super_table=True)
            if plugin in config["plugins"]:
                config["plugins"][plugin][key] = value
            else:
                config["plugins"][plugin] = {key: value}
        if nri and _NRI_PLUGIN in config.get("disabled_plugins", ()):
            config["disabled_plugins"].remove(_NRI_PLUGIN)
        return tomlkit.dumps(config)
    except (TOMLKitError, AttributeError, TypeError) as error:
        raise CannotActError(f"containerd's config cannot be read as TOML ({error})") from None


def environment_file(text: str, name: str, value: str) -> str:
    """Return a systemd environment file with an assignment added at the end, where it wins."""
    escaped = re.sub(r'(["\\$`])', r"\\\1", value)
    # The blank line ends a last line that has no newline, or that ends in a backslash.
    gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
    return f'{text}{gap}# Added by nodeplugin setup.\n{name}="{escaped}"\n'
