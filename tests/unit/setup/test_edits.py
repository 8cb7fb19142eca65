"""`setup`'s edits to other programs' files."""

import tomllib

import pytest

from nodeplugin.discovery.containerd_config import read_config
from nodeplugin.host.procfs import Process
from nodeplugin.setup import edits
from nodeplugin.setup.edits import CannotActError

NRI, CRI = "io.containerd.nri.v1.nri", "io.containerd.grpc.v1.cri"


@pytest.fixture
def edit(host):
    """Return a function that writes containerd's files, and gives the texts that `setup` wants."""
    process = Process(host.process("containerd"))

    def run(text, is_old=True, **imports):
        for name, each in (imports | {"main": text}).items():
            (host.root / f"{name}.toml").write_bytes(each.encode())
        config = read_config(process, "/main.toml", is_old)
        return edits.containerd_files(
            config, lambda path: process.file(path).read_bytes().decode(), nri=True, cdi=True
        )

    return run


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# mine",
        f'version = 2 # mine\r\n[plugins."{CRI}".registry]\r\nconfig_path = "/h"',
        f'version = 2 # mine\n[plugins]\n  [plugins."{NRI}"]\n    disable = true\n[timeouts]\n',
        f'version = 2 # mine\ndisabled_plugins=["{NRI}"]\n[plugins."{CRI}".cni]\n[a]\n[plugins.b]',
    ],
)
def test_containerds_config_keeps_all_else(edit, text):
    edited = edit(text)["/main.toml"]
    config = tomllib.loads(edited)
    assert config["plugins"][NRI]["disable"] is False
    assert config["plugins"][CRI].pop("enable_cdi") is True
    assert config["plugins"][CRI] == tomllib.loads(text).get("plugins", {}).get(CRI, {})
    assert (config["version"], config.get("disabled_plugins", [])) == (2, [])
    assert ("# mine" in edited) == bool(text)


@pytest.mark.parametrize("version", [3, 4, 5])
def test_from_version_3_on_the_plugins_have_the_same_names(edit, version):
    runtime = "io.containerd.cri.v1.runtime"
    text = f"version = {version}\n[plugins.'{NRI}']\ndisable = true\n[plugins.'{runtime}']\n"
    edited = edit(f"{text}enable_cdi = false\n", is_old=False)["/main.toml"]
    plugins = {NRI: {"disable": False}, runtime: {"enable_cdi": True}}
    assert tomllib.loads(edited) == {"version": version, "plugins": plugins}


@pytest.mark.parametrize("text", ['root = "/x"', "version = 1"])
def test_a_config_in_the_oldest_format_is_left_alone(edit, text):
    with pytest.raises(CannotActError, match="toml has no line version = 2"):
        edit(text)


def test_each_switch_goes_into_the_file_that_decides_it(edit):
    """For containerd 1, a section in an import replaces that of the main file."""
    main = f'\ufeffversion = 2\nimports = ["?*.toml"]\n[plugins."{CRI}"]\nenable_cdi = true'
    edited = edit(
        main,
        a=f'disabled_plugins = ["{NRI}", "x"]\n[plugins."{CRI}"]\nsandbox_image = "p"',
        b=f'[plugins."{NRI}"]\nDISABLE = true',
    )
    assert {path: tomllib.loads(text) for path, text in edited.items()} == {
        "/a.toml": {
            "disabled_plugins": ["x"],
            "plugins": {CRI: {"sandbox_image": "p", "enable_cdi": True}},
        },
        "/b.toml": {"plugins": {NRI: {"DISABLE": False}}},
    }


def test_an_environment_file_gains_one_line():
    edited = edits.environment_file("A=b \\", "A", 'x="$y"')
    assert edited == 'A=b \\\n\n# Added by nodeplugin setup.\nA="x=\\"\\$y\\""\n'
