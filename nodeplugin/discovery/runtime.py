"""Finds the node's container runtime and its settings, by asking it or else from its files."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nodeplugin.config.kubelet.keys import Version
from nodeplugin.config.node_facts import FROM_CRI, RuntimeFacts
from nodeplugin.discovery import runtime_files
from nodeplugin.discovery.containerd_config import CRI, ContainerdConfig
from nodeplugin.discovery.oci_runtimes import find_program
from nodeplugin.discovery.runtime_files import last
from nodeplugin.discovery.versions import parse_version, running_version, version_of
from nodeplugin.errors import OperationError
from nodeplugin.host import procfs
from nodeplugin.host.procfs import Process
from nodeplugin.kubelet import cri


def find_runtime(proc: Path, cri_socket: Path | None = None) -> RuntimeFacts | None:
    """Find and describe the runtime that the kubelet uses.

    `cri_socket` is the kubelet's endpoint. It tells that runtime from the second containerd that a
    machine with Docker has.
    """
    return describe_runtime(runtime_process(proc, cri_socket), cri_socket)


def describe_runtime(process: Process | None, cri_socket: Path | None) -> RuntimeFacts | None:
    if cri_socket:
        with suppress(OperationError):
            return _asked(cri_socket, process)
    return _read(process) if process else None


def runtime_process(proc: Path, cri_socket: Path | None) -> Process | None:
    """Find the process that listens on the kubelet's endpoint, or else is set to listen there."""
    behind = procfs.listener(proc, cri_socket) if cri_socket else None
    if behind and behind.name in ("containerd", "crio") and behind.is_node_service:
        return behind
    serves = {
        process: runtime_files.is_set_to_serve(process, cri_socket)
        for process in procfs.services(proc, "containerd|crio")
    }

    def doubts(process: Process) -> tuple[bool, ...]:
        return not serves[process], process.name != "crio", not runtime_files.rancher(process)

    return min((each for each in serves if serves[each] is not False), key=doubts, default=None)


def _asked(cri_socket: Path, process: Process | None) -> RuntimeFacts | None:
    name, text = cri.name_and_version(cri_socket)
    if name not in ("containerd", "cri-o"):
        return None
    is_crio, version = name == "cri-o", parse_version(text)
    if process and (process.name == "crio") != is_crio:
        process = None
    facts = RuntimeFacts("cri-o" if is_crio else "containerd", version, f"{name}'s config", None)
    facts = _read(process, version) if process else facts
    told = dict.fromkeys(("name", "version"), FROM_CRI)
    if not is_crio and (config := _containerd_config(cri_socket)) is not None:
        default = str(last([config], "containerd", "defaultRuntimeName"))
        options = last([config], "containerd", "runtimes", default, "options") or {}
        facts = _with_options(facts, process, options, bool(config.get("enableCDI", True)))
        told |= dict.fromkeys(("cgroupDriver", "cdi"), FROM_CRI)
    if driver := cri.cgroup_driver(cri_socket):
        facts, told = replace(facts, cgroup_driver=driver), told | {"cgroupDriver": FROM_CRI}
    return replace(facts, sources={**facts.sources, **told})


def _containerd_config(cri_socket: Path) -> dict[str, Any] | None:
    with suppress(OperationError):
        return cri.containerd_config(cri_socket)
    return None


def _read(process: Process, version: Version | None = None) -> RuntimeFacts:
    version, config = version or running_version(process), runtime_files.config_path(process)
    sources = dict.fromkeys(("name", "version"), "its process")
    sources |= dict.fromkeys(("cgroupDriver", "cdi"), config)
    if process.name == "crio":
        found = runtime_files.crio_setting(process, "cgroup-manager", "runtime", "cgroup_manager")
        driver = str(found.value or "systemd") if found else None
        sources |= {"cgroupDriver": found.source} if found else {}
        nri = runtime_files.crio_nri(process, version)
        return RuntimeFacts(
            "cri-o", version, config, driver, sources=sources, nri=nri, driver_setting=found
        )
    is_generated = bool(runtime_files.rancher(process))
    facts = RuntimeFacts(
        "containerd", version, config, None, sources=sources, is_generated=is_generated
    )
    if version:
        files = runtime_files.containerd_files(process, is_old=version < (2,))
        return _with_files(facts, process, files) if files else facts
    # With no version to choose the rules by, a setting is known if both read it alike.
    old, new = (runtime_files.containerd_files(process, is_old) for is_old in (True, False))
    if old and new and (options := _options(old)) == _options(new):
        return _with_options(facts, process, options, None)
    return facts


def _options(files: ContainerdConfig) -> dict[str, object]:
    keys = ("SystemdCgroup", "BinaryName")
    return {key: files.setting(CRI, *files.runtime_options, key).value for key in keys}


def _with_files(facts: RuntimeFacts, process: Process, files: ContainerdConfig) -> RuntimeFacts:
    cdi = files.setting(CRI, "enable_cdi")
    driver = files.setting(CRI, *files.runtime_options, "SystemdCgroup")
    sources = {**facts.sources, "cdi": cdi.source, "cgroupDriver": driver.source}
    facts = replace(facts, sources=sources, nri=files.nri, cdi_setting=cdi, driver_setting=driver)
    has_cdi = not files.is_old if cdi.value is None else bool(cdi.value)
    return _with_options(facts, process, _options(files), has_cdi)


def _with_options(
    facts: RuntimeFacts, process: Process | None, options: Any, cdi: bool | None
) -> RuntimeFacts:
    """Add to `facts` what follows from `options`, the options of containerd's default runtime."""
    systemd, binary = last([options], "SystemdCgroup"), str(last([options], "BinaryName") or "runc")
    # Left unset, containerd 2 chooses by whether systemd runs.
    is_sure = systemd is not None or (facts.version or (2,)) < (2,)
    driver = ("systemd" if systemd else "cgroupfs") if is_sure else None
    runc, crun = (_version(process, binary, name) if process else None for name in ("runc", "crun"))
    return replace(facts, cgroup_driver=driver, runc=runc, crun=crun, cdi=cdi)


def _version(containerd: Process, binary: str, name: str) -> Version | None:
    if Path(binary).name != name:
        return None
    found = find_program(containerd, binary)
    return version_of(name, found) if found else None
