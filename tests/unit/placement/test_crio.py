"""Which of CRI-O's annotations it acts on."""

import pytest

from nodeplugin.placement import crio

OLD, NEW, UNKNOWN = (1, 36, 3), (1, 37, 0), None
IRQ, BALANCING = "irq-load-balancing", "cpu-load-balancing"


@pytest.mark.parametrize(
    ("feature", "for_pod", "for_container", "on_in"),
    [
        *((IRQ, value, None, [OLD, NEW, UNKNOWN]) for value in ("disable", "true", "housekeeping")),
        *((IRQ, value, None, []) for value in ("enable", "false", "Disable", "")),
        (BALANCING, "true", None, [OLD, NEW, UNKNOWN]),
        (BALANCING, "housekeeping", None, []),
        (BALANCING, None, "disable", [NEW]),
        (BALANCING, "disable", "", [OLD]),
        (IRQ, "disable", "enable", [OLD]),
        ("cpu-c-states", "enable", "", [OLD, NEW, UNKNOWN]),  # CRI-O writes a latency for that too
        ("cpu-c-states", None, "disable", []),
        ("cpu-freq-governor", "performance", None, [OLD, NEW, UNKNOWN]),
        ("cpu-freq-governor", "", "performance", []),
    ],
)
def test_only_the_values_that_crio_acts_on_count(feature, for_pod, for_container, on_in):
    given = {f"{feature}.crio.io": for_pod, f"{feature}.crio.io/app": for_container}
    annotations = {key: value for key, value in given.items() if value is not None}
    for version in (OLD, NEW, UNKNOWN):
        wanted = (feature,) if version in on_in else ()
        assert crio.features(annotations, "app", version) == wanted, version


def test_a_containers_empty_alias_wins_over_the_pods():
    annotations = {f"{IRQ}.crio.io": "disable", f"{IRQ}.crio.io/app": ""}
    assert [crio.aliases(annotations, name) for name in ("app", "log")] == [{}, {IRQ: "disable"}]
