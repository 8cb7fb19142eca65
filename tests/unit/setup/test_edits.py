"""`setup`'s edits to other programs' files."""

import tomllib

import pytest

from nodeplugin.setup import edits
from nodeplugin.setup.edits import CannotActError

NRI, CRI = "io.containerd.nri.v1.nri", "io.containerd.grpc.v1.cri"


@pytest.mark.parametrize(
    "text",
    [
        "",
        f'version = 2 # mine\r\n[plugins."{CRI}".registry]\r\nconfig_path = "/h"',
        f'version = 2 # mine\n[plugins]\n  [plugins."{NRI}"]\n    disable = true\n[timeouts]\n',
        f'version = 2 # mine\ndisabled_plugins=["{NRI}"]\n[plugins."{CRI}".cni]\n[a]\n[plugins.b]',
    ],
)
def test_containerds_config_keeps_all_else(text):
    edited = edits.containerd_config(text, nri=True, cdi=True)
    config = tomllib.loads(edited)
    assert config["plugins"][NRI]["disable"] is False
    assert config["plugins"][CRI].pop("enable_cdi") is True
    assert config["plugins"][CRI] == tomllib.loads(text).get("plugins", {}).get(CRI, {})
    assert (config["version"], config.get("disabled_plugins", [])) == (2, [])
    assert ("# mine" in edited) == bool(text)


@pytest.mark.parametrize("version", [3, 4, 5])
def test_from_version_3_on_the_plugins_have_the_same_names(version):
    runtime = "io.containerd.cri.v1.runtime"
    text = f"version = {version}\n[plugins.'{NRI}']\ndisable = true\n[plugins.'{runtime}']\n"
    edited = edits.containerd_config(f"{text}enable_cdi = false\n", nri=True, cdi=True)
    plugins = {NRI: {"disable": False}, runtime: {"enable_cdi": True}}
    assert tomllib.loads(edited) == {"version": version, "plugins": plugins}


@pytest.mark.parametrize(
    "text",
    ['root = "/x"', "version = ", "version = 1", 'version = "4"', "version = 2\nplugins = 1"],
)
def test_a_config_that_we_do_not_understand_is_left_alone(text):
    with pytest.raises(CannotActError):
        edits.containerd_config(text, nri=True, cdi=False)


def test_an_environment_file_gains_one_line():
    edited = edits.environment_file("A=b \\", "A", 'x="$y"')
    assert edited == 'A=b \\\n\n# Added by nodeplugin setup.\nA="x=\\"\\$y\\""\n'
