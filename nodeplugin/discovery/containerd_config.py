"""Reads containerd's config with its imports, as containerd 1 or containerd 2 does."""

import glob
import os
import tomllib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nodeplugin.config.node_facts import NriFacts, Setting
from nodeplugin.host.files import read_file
from nodeplugin.host.procfs import Process

NRI = "io.containerd.nri.v1.nri"
CRI = "io.containerd.grpc.v1.cri"
_CRI_RUNTIME = "io.containerd.cri.v1.runtime"  # it has CRI's settings from version 3 of the file on
_GRPC = "io.containerd.server.v1.grpc"  # version 4 has this in place of [grpc]
_SHORT_NAMES = {NRI: "nri", CRI: "cri"}  # those of version 1
_SOCKET = "/run/containerd/containerd.sock"
_MAX_FILES = 1000


@dataclass(frozen=True, slots=True)
class ContainerdConfig:
    files: dict[str, dict[str, Any]]  # by their paths, the main one first and the strongest last
    is_old: bool  # the rules are those of containerd 1

    @property
    def path(self) -> str:
        return next(iter(self.files))

    @property
    def version(self) -> int:
        """The version of the format. For containerd 1, that of an import counts for all files."""
        versions = [data["version"] for data in self.files.values() if data.get("version")]
        return int((versions or [1])[-1] if self.is_old else self._version_of(self.path))

    @property
    def address(self) -> str:
        places = (("plugins", _GRPC, "address"), ("grpc", "address"))
        strongest_first = [*self.files.values()][::-1]
        found = (self._dig(data, keys)[1] for keys in places for data in strongest_first)
        return str(next(filter(None, found), _SOCKET))

    @property
    def runtime_options(self) -> tuple[str, ...]:
        """The keys, in CRI's section, that lead to the options of the default runtime."""
        older = ("containerd", "default_runtime")
        if self.is_old and self.setting(CRI, *older, "runtime_type").value:
            return *older, "options"
        name = self.setting(CRI, "containerd", "default_runtime_name").value or "runc"
        return "containerd", "runtimes", str(name), "options"

    @property
    def nri(self) -> NriFacts:
        switch = self.setting(NRI, "disable")
        unread = (path for path, data in self.files.items() if NRI in data.get("plugins", {}))
        return NriFacts(
            switch=switch,
            is_on=not (self.is_old if switch.value is None else switch.value),
            socket=str(self.setting(NRI, "socket_path").value or ""),
            disabled_in=self.disabling(NRI),
            unread_in=next(unread, None) if self.is_old and self.version < 2 else None,
        )

    def setting(self, plugin: str, *keys: str) -> Setting:
        """Find a plugin's setting. If it is not set, say where setting it would take effect."""
        sections = list(self._sections(plugin))
        # For containerd 1, a file replaces a plugin's whole section. Later ones merge the keys.
        for path, name in reversed(sections[-1:] if self.is_old else sections):
            spelt, value = self._dig(self.files[path]["plugins"][name], keys)
            if value is not None:
                return Setting(path, ("plugins", name, *spelt), value)
        path = sections[-1][0] if sections and self.is_old else self.path
        return Setting(path, ("plugins", self._names(plugin, path)[0], *keys))

    def disabling(self, plugin: str) -> tuple[str, ...]:
        """List the files that have the plugin in disabled_plugins. Their lists add up."""
        return tuple(
            path
            for path, data in self.files.items()
            if any(name in data.get("disabled_plugins", ()) for name in self._names(plugin, path))
        )

    def _version_of(self, path: str) -> int:
        return self.version if self.is_old else int(self.files[path].get("version") or 1)

    def _names(self, plugin: str, path: str) -> list[str]:
        """List the names under which a file can have a plugin, the usual one first."""
        version = self._version_of(path)
        if self.is_old:
            return [plugin if version > 1 else _SHORT_NAMES[plugin]]
        if plugin != CRI:  # containerd 2 does not know NRI's short name
            return [plugin]
        return [*[CRI] * (version < 3), *[_SHORT_NAMES[CRI]] * (version < 2), _CRI_RUNTIME]

    def _sections(self, plugin: str) -> Iterator[tuple[str, str]]:
        for path, data in self.files.items():
            names = self._names(plugin, path)
            yield from ((path, name) for name in names if name in data.get("plugins", {}))

    def _dig(self, value: Any, keys: tuple[str, ...]) -> tuple[list[str], Any]:
        """Return the keys as the file spells them, and their value or None."""
        spelt = []
        for key in keys:
            table = value if isinstance(value, dict) else {}
            matching = (each for each in table if self._is_spelling(each, key))
            spelt.append(key if key in table else next(matching, key))
            value = table.get(spelt[-1])
        return spelt, value

    def _is_spelling(self, found: str, key: str) -> bool:
        if self.is_old:
            return found in (key.lower(), key.upper(), key[:1].lower() + key[1:])
        return found.lower() == key.lower()


def read_config(process: Process, path: str, is_old: bool) -> ContainerdConfig | None:
    """Read the file at `path` and all that it imports. Return None if containerd could not."""
    if not os.path.exists(process.file(path)):
        return ContainerdConfig({path: {}}, is_old)
    files: dict[str, dict[str, Any]] = {}
    pending = deque([path])
    try:
        while pending:
            if (name := pending.popleft()) in files:
                continue
            files[name] = data = tomllib.loads(read_file(process.file(name)).decode("utf-8-sig"))
            if not _is_well_formed(data) or len(files) > _MAX_FILES:
                return None
            for each in data.get("imports", ()):
                pending += _imported(process, os.path.join(os.path.dirname(name), each))
    except (OSError, ValueError, TypeError, RecursionError):
        return None
    return ContainerdConfig(files, is_old)


def _is_well_formed(data: dict[str, Any]) -> bool:
    kinds = {"version": int, "imports": list, "disabled_plugins": list, "plugins": dict}
    return all(isinstance(data[key], kind) for key, kind in kinds.items() if key in data)


def _imported(process: Process, pattern: str) -> list[str]:
    pattern = os.path.normpath(pattern)
    if "*" not in pattern:
        return [pattern]
    start = "/" if os.path.isabs(pattern) else ""
    found = glob.glob(pattern.lstrip("/"), root_dir=process.file(start), include_hidden=True)
    return sorted(start + name for name in found)
