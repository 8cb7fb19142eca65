"""Reads the config and the machine afresh. A config that has served stands in for a bad one."""

from typing import NamedTuple

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.settings import Settings
from nodeplugin.discovery.config_source import NO_CONFIG, ConfigSource
from nodeplugin.errors import BadInputError
from nodeplugin.host.files import file_identity
from nodeplugin.host.sysfs import read_machine
from nodeplugin.kubelet import dra_plugin
from nodeplugin.kubelet.registration import socket_path
from nodeplugin.pools import Layout, resolve_layout
from nodeplugin.store.records import GoodConfig
from nodeplugin.store.run_dir import peek_offer
from nodeplugin.text import shorten

MAX_SOCKET_PATH = 107


class Loaded(NamedTuple):
    layout: Layout
    fault: str | None  # why the source's own config is not the one in `layout`
    identity: object  # of the file, before it was read


def source_name(source: ConfigSource) -> str:
    flag = "--mutual-cpus" if source.prototype else "--shared-cpus"
    return str(source.policy or source.path or f"{flag}={source.shared_cpus}")


def identity(source: ConfigSource) -> object:
    return (file := source.file) and (file, file_identity(file))


def load(settings: Settings, good: GoodConfig | None) -> Loaded:
    """Read the config, or fall back on `good`. It blocks.

    Raises BadInputError if the config is bad and there is no good one.
    """
    source, read_from = settings.source, identity(settings.source)
    # A CPU that has gone offline since it served must not keep us from starting.
    offer = peek_offer(settings.run_dir)
    served = (offer.cpus if offer else NO_CPUS) | (_named_cpus(good) if good else NO_CPUS)
    if good and source.awaits_policy and (_named_cpus(good) or good.value().borrows):
        # Its file was removed.
        return Loaded(lay_out(source, good), None, read_from)
    try:
        layout = source.load(served, good.domains if good else None)
        _check_socket_paths(settings, layout)
    except BadInputError as error:
        if good is None and source.policy and source.file == source.policy:
            # Only a running daemon can fetch a better one.
            good = GoodConfig.of(resolve_layout(NO_CONFIG, read_machine(source.sysfs)))
        if good is None:
            raise
        layout = lay_out(source, good)
        _check_socket_paths(settings, layout)  # the fault may be in a flag
        return Loaded(layout, "; ".join(str(error).splitlines()), read_from)
    unserved = "no SharedCpuPolicy selects this node" if offer and source.awaits_policy else None
    return Loaded(layout, unserved, read_from)


def lay_out(source: ConfigSource, good: GoodConfig) -> Layout:
    """Lay a config that has served out on the machine as it is now. It blocks."""
    machine = read_machine(source.sysfs)
    return resolve_layout(good.value(), machine, _named_cpus(good), good.domains)


def pool_cpus(good: GoodConfig) -> CpuSet:
    return CpuSet.union([good.shared_cpus, *(pool.cpus for pool in good.pools)])


def _named_cpus(good: GoodConfig) -> CpuSet:
    return pool_cpus(good) | good.reserved_cpus


def _check_socket_paths(settings: Settings, layout: Layout) -> None:
    resources = (*layout.config.resources, names.BUDGET_RESOURCE)
    paths = [("--device-plugin-dir", socket_path(settings.device_plugin_dir, r)) for r in resources]
    paths += [("--run-dir", settings.run_dir.resolve() / names.CONTROL_SOCKET)]
    if settings.dra:
        paths += [("--kubelet-dir", dra_plugin.socket_path(settings.source.kubelet_dir))]
    for flag, path in [*paths, ("--nri-socket", settings.nri_socket)]:
        if len(bytes(path)) > MAX_SOCKET_PATH:
            raise BadInputError(
                f'{flag}: the socket path "{shorten(path, 400)}" is over {MAX_SOCKET_PATH} bytes; '
                "shorten it"
            )
