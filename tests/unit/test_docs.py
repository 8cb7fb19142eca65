"""Checks the reference against the product in both directions, and every link in the docs."""

import re

import pytest
import yaml

from nodeplugin.config import settings
from nodeplugin.placement import annotations
from testbed.shell import CHECKOUT
from tests.compatibility import flags
from tests.standins.pages import get

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
BESIDE_THE_README = [CHECKOUT / "CHANGELOG.md", CHECKOUT / "CONTRIBUTING.md"]
REFERENCE = (CHECKOUT / "docs/reference.md").read_text()
FLAG = r"(?<![\w-])--[a-z][a-z-]*[a-z]"
# These commands' flags are documented under another heading than the command's name.
HEADINGS = dict.fromkeys(("cordon", "uncordon", "drain", "apply", "rebalance"), "Maintenance")


def section(level, title):
    found = re.search(rf"(?ms)^{'#' * level} [^\n]*{title}.*?(?=^#{{2,{level}}} |\Z)", REFERENCE)
    return found[0]


def first_column(title):
    """Return the names in the first column of the tables in a section of the reference.

    A name that starts with a dot takes the stem of the name before it.
    """
    names = []
    for cell in re.findall(r"(?m)^\| (`.*?) \|", section(2, title)):
        for name in re.findall("`(.*?)`", cell):
            names.append(names[-1].rpartition(".")[0] + name if name[0] == "." else name)
    return set(names)


def real_flags():
    found = {}
    for line in flags.collect():
        command, *words = line.split()
        found.setdefault(command, set()).update(re.findall(FLAG, "".join(words[:1])))
    return found


def test_the_reference_has_each_commands_flags_and_no_others():
    real, common = real_flags(), section(2, "Commands").partition("\n### ")[0]
    borrowed = {"setup": "plan", "pools": "run", "doctor": "run|plan"}
    for command in real.keys() - {"nodeplugin"}:
        told = section(3, HEADINGS.get(command, f"`{command}`"))
        for other in filter(None, borrowed.get(command, "").split("|")):
            told += section(3, f"`{other}`")
        assert real[command] <= set(re.findall(FLAG, common + told)), command
    in_tables = re.findall(FLAG, " ".join(re.findall(r"(?m)^\| `--.*? \|", REFERENCE)))
    assert set(in_tables) <= set().union(*real.values())


def test_the_reference_has_the_configs_keys():
    assert first_column("The config") - {"none", "socket", "numa", "l3"} == {*settings._CONFIG_KEYS}
    assert all(key in section(2, "The config") for key in settings._POOL_KEYS)


def test_the_reference_has_the_annotations():
    assert first_column("Annotations") == {*annotations._KEYS, "group"}


def test_the_reference_has_the_charts_values():
    def paths(values, above=""):
        for key, value in values.items():
            is_open = isinstance(value, dict) and value and not key.endswith("resources")
            yield from paths(value, f"{above}{key}.") if is_open else [above + key]

    values = yaml.safe_load((CHECKOUT / "daemonset/values.yaml").read_text())
    assert first_column("Chart values") == set(paths(values))


def test_the_reference_has_the_metrics(rig, port):
    rig.start(None, f"--metrics-address=127.0.0.1:{port}")
    page = get(port, "/metrics")[1]
    served_now = set(re.findall(r"(?m)^# TYPE nodeplugin_(\w+)", page))
    # Only a daemon in a fleet serves `findings`.
    assert first_column("Metrics") == served_now | {"findings"}


def test_the_reference_has_every_finding():
    source = "".join(path.read_text() for path in CHECKOUT.glob("nodeplugin/**/*.py"))
    codes = set(re.findall(r'Finding\(\s*"([a-z0-9-]+)"', source))
    assert len(codes) > 30
    assert codes <= first_column("Commands")


def anchors(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    titles = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, *BESIDE_THE_README], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    def is_broken(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert list(filter(is_broken, re.findall(r"\]\(([^)]+)\)", page.read_text()))) == []


def test_the_readme_leads_to_every_page_and_those_to_every_example():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])
    assert all(f"({page.name})" in PAGES[0].read_text() for page in BESIDE_THE_README)
    everything = "".join(page.read_text() for page in PAGES)
    assert all(f"(examples/{each.name})" in everything for each in CHECKOUT.glob("docs/examples/*"))
