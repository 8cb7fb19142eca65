"""The runtime's files are read by its own rules, and advice names the file that decides."""

import pytest

from nodeplugin.discovery.runtime import find_runtime
from nodeplugin.doctor.runtime_advice import for_cdi, for_driver, for_nri
from tests.machines import write

MAIN, SOCKET = "/etc/containerd/config.toml", "/var/run/nri/nri.sock"
A, B = "/etc/containerd/d/a.toml", "/etc/containerd/d/b.toml"
NRI, CRI = '[plugins."io.containerd.nri.v1.nri"]', '[plugins."io.containerd.grpc.v1.cri"]'
RUNTIME = '[plugins."io.containerd.cri.v1.runtime"]'
OLD, NEW = "1.7.24", "2.1.9"
V2, IMPORTS = "version = 2\n", 'version = 2\nimports = ["d/*.toml"]\n'
ON, OFF = f"{NRI}\ndisable = false\n", f"{NRI}\ndisable = true\n"
IS_ON = "its config has NRI on"


@pytest.fixture
def containerd(host):
    def describe(version, files):
        host.process("containerd", version=version)
        for path, text in files.items():
            host.file(path, text)
        return find_runtime(host.proc)

    return describe


def switch_in(path):
    return f"set disable = false under {NRI} in {path} and restart"


NRI_CASES = {
    "no file": (OLD, {}, f"disable = false under [plugins.nri] in {MAIN}"),
    "off by default": (OLD, {MAIN: V2}, switch_in(MAIN)),
    "on by default": (NEW, {MAIN: V2}, IS_ON),
    "no version": (OLD, {MAIN: ON}, f"{MAIN} has no line version = 2"),
    "no version, and a short name": (OLD, {MAIN: "[plugins.nri]\ndisable = false"}, IS_ON),
    "a short name that is no longer known": (NEW, {MAIN: "[plugins.nri]\ndisable = true"}, IS_ON),
    "no version, which no longer matters": (NEW, {MAIN: OFF}, switch_in(MAIN)),
    "the version of an import": (OLD, {MAIN: f'imports = ["{A}"]\n{ON}', A: V2}, IS_ON),
    "an import replaces the section": (OLD, {MAIN: IMPORTS + ON, A: NRI}, switch_in(A)),
    "an import adds to the section": (NEW, {MAIN: IMPORTS + OFF, A: NRI}, switch_in(MAIN)),
    "the last import wins": (NEW, {MAIN: IMPORTS, A: ON, B: OFF}, switch_in(B)),
    "an import's import comes last": (
        OLD,
        {
            MAIN: IMPORTS,
            A: 'imports = ["../x", "/etc/*/d/a.toml"]',
            B: ON,
            "/etc/containerd/x": OFF,
        },
        switch_in("/etc/containerd/x"),
    ),
    "it imports itself": (OLD, {MAIN: f'{V2}imports = ["{A}", "{MAIN}"]\n{OFF}', A: ON}, IS_ON),
    "a hidden import": (OLD, {MAIN: IMPORTS, "/etc/containerd/d/.toml": ON}, IS_ON),
    "a disabled plugin": (
        NEW,
        {MAIN: IMPORTS, A: f'{V2}disabled_plugins = ["io.containerd.nri.v1.nri"]'},
        f"take NRI out of disabled_plugins in {A} and restart",
    ),
    "a capital is passed over": (OLD, {MAIN: f"{V2}{NRI}\nDisable = false"}, switch_in(MAIN)),
    "a capital counts": (NEW, {MAIN: f"{V2}{NRI}\nDisable = true"}, "set Disable = false"),
    "saved on Windows": (OLD, {MAIN: f"\ufeff{V2}{ON}".replace("\n", "\r\n") + "#"}, IS_ON),
    "another socket": (NEW, {MAIN: f'{V2}{NRI}\nsocket_path = "/x"'}, "give --nri-socket /x,"),
    "the same socket": (NEW, {MAIN: f'{V2}{NRI}\nsocket_path = "/run/nri/nri.sock"'}, IS_ON),
}


@pytest.mark.parametrize(("version", "files", "want"), NRI_CASES.values(), ids=NRI_CASES)
def test_the_advice_for_nri_names_the_cause(containerd, version, files, want):
    assert want in for_nri(containerd(version, files), SOCKET)


@pytest.mark.parametrize(
    ("version", "files", "is_on", "place"),
    [
        (OLD, {MAIN: f"{CRI}\nenable_cdi = true"}, False, f"[plugins.cri] in {MAIN}"),
        (OLD, {MAIN: "[plugins.cri]\nenable_cdi = true"}, True, ""),
        (OLD, {MAIN: f"{IMPORTS}{CRI}\nenable_cdi = true", A: CRI}, False, f"{CRI} in {A}"),
        (OLD, {MAIN: f"{V2}{RUNTIME}\nenable_cdi = true"}, False, f"{CRI} in {MAIN}"),
        (NEW, {MAIN: f"{V2}{CRI}\nenable_cdi = false"}, False, f"{CRI} in {MAIN}"),
        (NEW, {MAIN: f"version = 3\n{CRI}\nenable_cdi = false"}, True, ""),
        (
            NEW,
            {MAIN: f"{V2}{RUNTIME}\nenable_cdi = false\n{CRI}\nenable_cdi = true"},
            False,
            f"{RUNTIME} in {MAIN}",
        ),
    ],
)
def test_cdi_counts_only_under_the_name_that_is_read(containerd, version, files, is_on, place):
    runtime = containerd(version, files)
    assert runtime.cdi is is_on
    assert place in for_cdi(runtime)


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("[plugins.cri.containerd.runtimes.runc.options]\nsystemdcgroup = true", "systemd"),
        (f"{CRI[:-1]}.containerd.runtimes.runc.options]\nSystemdCgroup = true", "cgroupfs"),
        (
            '[plugins.cri.containerd.default_runtime]\nruntime_type = "io.containerd.runc.v2"\n'
            "options.SystemdCgroup = true",
            "systemd",
        ),
        ('imports = ["gone.toml"]', None),
        ("imports = [1]", None),
        ("version = ", None),
        ('version = "4"', None),
        ("version = 2\nplugins = 1", None),
    ],
)
def test_the_driver_is_read_in_its_older_spellings_or_is_unknown(containerd, text, want):
    assert containerd(OLD, {MAIN: text}).cgroup_driver == want


def test_crio_takes_flags_then_variables_then_its_last_drop_in(host):
    crio = host.process("crio", version="1.34.0")
    write(crio / "environ", "CONTAINER_CONFIG_DIR=/d\0")
    host.file("/etc/crio/crio.conf", "crio.nri.enable_nri = true")
    host.file("/d/99-mine", 'crio.nri.enable_nri = false\ncrio.runtime.cgroup_manager = "cgroupfs"')
    runtime = find_runtime(host.proc)
    assert "enable_nri = true under [crio.nri] in /d/99-mine" in for_nri(runtime, SOCKET)
    assert for_driver(runtime, "systemd").endswith("under [crio.runtime] in /d/99-mine")
    write(crio / "environ", "CONTAINER_CONFIG_DIR=/d\0CONTAINER_CGROUP_MANAGER=systemd\0")
    assert find_runtime(host.proc).cgroup_driver == "systemd"
    write(crio / "cmdline", "crio\0--cgroup-manager=cgroupfs\0--enable-nri\0")
    runtime = find_runtime(host.proc)
    assert (runtime.cgroup_driver, runtime.nri.is_on) == ("cgroupfs", True)


def test_the_advice_for_k3s_names_its_template(host):
    host.process("k3s-server", "server")
    host.process("containerd ", PPid=1, version=OLD)
    host.file("/var/lib/rancher/k3s/agent/etc/containerd/config.toml", V2)
    assert "change its template" in for_nri(find_runtime(host.proc), SOCKET)
