"""Modules that a release had under another name. Importing the old name gives the new module."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "daemon.caps": "daemon.enforcement.caps",
    "daemon.claims": "daemon.granting.claims",
    "daemon.enforce": "daemon.enforcement.enforce",
    "daemon.events": "daemon.runtime.events",
    "daemon.exposition": "daemon.reporting.exposition",
    "daemon.grants": "daemon.state.containers",
    "daemon.http": "daemon.reporting.http",
    "daemon.intake": "daemon.granting.intake",
    "daemon.kubelet_checks": "daemon.granting.confirm",
    "daemon.locality": "daemon.granting.locality",
    "daemon.logs": "cli.logs",
    "daemon.memory": "daemon.state.memory",
    "daemon.metrics": "daemon.reporting.metrics",
    "daemon.moves": "daemon.enforcement.moves",
    "daemon.node": "daemon.settings",
    "daemon.offers": "daemon.frontends.tickets",
    "daemon.pool_use": "daemon.reporting.pool_use",
    "daemon.problems": "daemon.state.problems",
    "daemon.refusals": "daemon.state.refusals",
    "daemon.replies": "daemon.runtime.replies",
    "daemon.reports": "daemon.reporting.reports",
    "daemon.sweep": "daemon.enforcement.sweep",
    "daemon.unprompted_moves": "daemon.enforcement.unprompted_moves",
    "daemon.upkeep": "daemon.enforcement.upkeep",
    "documents": "config.documents",
    "host.observe": "checks.gather.observe",
    "host.run_dir": "store.run_dir",
    "host.runtime_config": "checks.gather.runtime_config",
    "host.state_dir": "store.state_dir",
    "host.survey": "checks.gather.survey",
    "kubelet_settings": "config.kubelet",
    "profile": "config.profile",
}


class OldNames:
    """A finder and loader, so that no module is imported before somebody asks for it."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        moved = package == __package__ and rest in MOVED
        return ModuleSpec(name, self) if moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        new_name = MOVED[module.__name__.partition(".")[2]]
        sys.modules[module.__name__] = import_module(f"{__package__}.{new_name}")
