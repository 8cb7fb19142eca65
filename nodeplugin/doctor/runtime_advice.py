"""Says which of the runtime's files to change, and how."""

import os
import re

from nodeplugin.config.node_facts import RuntimeFacts, Setting
from nodeplugin.remedies import ENABLE_CDI
from nodeplugin.text import some

_NRI_SWITCH = {
    "containerd": 'disable = false under [plugins."io.containerd.nri.v1.nri"]',
    "cri-o": "enable_nri = true under [crio.nri]",
}
_ELSEWHERE = "if its socket is elsewhere, give --nri-socket"


def for_nri(runtime: RuntimeFacts | None, socket: str) -> str:
    if not runtime:
        return f"start containerd or CRI-O, with NRI on; {_ELSEWHERE}"
    restart = f"restart {runtime.name}{_template(runtime)}"
    if not (nri := runtime.nri):
        return f"set {_NRI_SWITCH[runtime.name]} in {runtime.config} and {restart}; {_ELSEWHERE}"
    steps = [f"take NRI out of disabled_plugins in {some(nri.disabled_in)}"] * bool(nri.disabled_in)
    if not nri.is_on:
        steps.append(f"set {nri.switch.as_advice(runtime.name == 'cri-o')}")
    if steps and nri.unread_in:
        return (
            f"{runtime.config} has no line version = 2, so containerd passes over every section "
            f"with a plugin's long name, such as NRI's in {nri.unread_in}; add that line at the "
            f"top, with long names for all plugins, or {', '.join(steps)}; then {restart}"
        )
    if steps:
        return f"{', '.join(steps)} and {restart}"
    if nri.socket and _direct(nri.socket) != _direct(socket):
        return f"give --nri-socket {nri.socket}, also to the daemon, as {runtime.name} has it there"
    return f"its config has NRI on, so restart {runtime.name} and read its log; {_ELSEWHERE}"


def _direct(path: str) -> str:
    """Return a path of the node without /var/run, which is a link to /run."""
    return re.sub("^/var/run/", "/run/", os.path.normpath(path))


def for_cdi(runtime: RuntimeFacts) -> str:
    if not (setting := runtime.cdi_setting):
        return f"in {runtime.config}, {ENABLE_CDI}"
    change = "" if setting.value else f"set {setting.as_advice(True)} and "
    return f"{change}restart containerd{_template(runtime)}"


def for_driver(runtime: RuntimeFacts, driver: str) -> str:
    """Return the setting that gives the runtime this cgroup driver, and its place."""
    is_crio = runtime.name == "cri-o"
    key = "cgroup_manager" if is_crio else "SystemdCgroup"
    setting = runtime.driver_setting or Setting(runtime.config, (key,))
    return setting.as_advice(driver if is_crio else driver == "systemd") + _template(runtime)


def _template(runtime: RuntimeFacts) -> str:
    note = f" ({runtime.config} is written anew at each start, so change its template beside it)"
    return note if runtime.is_generated else ""
