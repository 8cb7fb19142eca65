"""The way in which this node serves the name that DRA could serve: as tickets, or through DRA."""

import logging
from typing import Literal

from nodeplugin import names
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import Changes, WayChanged
from nodeplugin.daemon.state.problems import Problems

log = logging.getLogger(__name__)

Kind = Literal["tickets", "dra", "neither"]


class Way:
    def __init__(self, settings: Settings, problems: Problems, changes: Changes) -> None:
        self._problems, self._changes = problems, changes
        self.resource = settings.dra_resource or names.DEFAULT_RESOURCES[0]
        self.kind: Kind = "tickets"
        self.why_not_dra: str | None = _why_never(settings)

    @property
    def dra_resource(self) -> str:
        """The name that is served through DRA just now, if any."""
        return self.resource if self.kind == "dra" else ""

    def allows_tickets(self, resource: str) -> bool:
        return resource != self.resource or self.kind == "tickets"

    def use_tickets(self, why: str, is_fault: bool) -> None:
        self._set("tickets", why, is_fault)

    def withhold(self, why: str, is_fault: bool = True) -> None:
        """Serve the name in neither way, so that pods which ask for it are not sent here."""
        self._set("neither", why, is_fault)

    def use_dra(self, fault: str | None = None) -> None:
        self._set("dra", fault, is_fault=True)

    def _set(self, kind: Kind, why: str | None, is_fault: bool) -> None:
        self.why_not_dra = why
        fault = f"{self.resource} is not served through DRA: {why}" if why and is_fault else None
        self._problems.set("dra_resource", fault)
        if kind != self.kind:
            self.kind = kind
            if kind != "neither":
                log.info(
                    "serving %s %s", self.resource, "through DRA" if kind == "dra" else "as tickets"
                )
            self._changes.publish(WayChanged())


def _why_never(settings: Settings) -> str:
    if not settings.has_api:
        return "the daemon has no API access; give it --kubeconfig, as nodeplugin setup does"
    flag = "--no-dra-resource" if settings.dra else "--no-dra"
    return f"the daemon has {flag}, or the chart's value for that; remove it"
