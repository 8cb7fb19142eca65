"""The chart's alert rules, evaluated by Prometheus's promtool. Fetching promtool needs root."""

import json
import os

import pytest

from testbed.shell import run
from tests.cluster.monitoring import alert_rules, promtool

# Each alert's series have one sample a minute: first for a sick node, then for a healthy node.
SERIES = {
    "Down": {"up": ("0x30", "1x27 0x2")},
    "Missing": {"nodeplugin_pool_containers": ("3x5 stale", "3x5 0x5 stale")},
    "NotReady": {"nodeplugin_ready": ("0x30", "1x27 0x2")},
    "ContainerWithoutPool": {"nodeplugin_containers_without_pool": ("1x30", "0x30")},
    "ExclusiveCpusThrottled": {"nodeplugin_pool_throttled_periods_total": ("0x27 1x2", "7x30")},
    "ContainersWaiting": {"nodeplugin_containers_waiting": ("1x30", "0x27 1x2")},
    "PoolBusy": {
        "nodeplugin_pool_busy_seconds_total": ("0+115x30", "0+100x30"),
        "nodeplugin_pool_cpus": ("2x30", "2x30"),
    },
    "PoolTooSmall": {
        "nodeplugin_pool_wait_seconds_total": ("0+90x30", "0+900x30"),
        "nodeplugin_pool_busy_seconds_total": ("0+100x30", "0+30x30"),
        "nodeplugin_pool_cpus": ("2x30", "2x30"),
    },
    "PoolFull": {
        "nodeplugin_pool_containers": ("8x30", "7x30"),
        "nodeplugin_pool_max_containers": ("8x30", "8x30"),
        "up": ("1x30", "1x30"),
    },
    "ConfigNotApplied": {'nodeplugin_problems kind="policy"': ("1x30", "1x20 0x9")},
    "CordonForgotten": {"nodeplugin_pool_cordoned": ("1x800", "0x100 1x700")},
    "Problem": {"nodeplugin_problems": ("1x30", "1x20 0x9")},
}
BUSY_BUT_BORROWED = SERIES["PoolBusy"] | {
    "nodeplugin_pool_busy_seconds_total": ("0+115x30", "0+115x30"),
    "nodeplugin_pool_borrows": ("0x30", "1x30"),
}


def alert_case(alert, metrics):
    series = []
    for key, (sick, healthy) in metrics.items():
        metric, _, labels = key.partition(" ")
        series += [
            {"series": f'{metric}{{job="{job}", node="{node}", {labels}}}', "values": values}
            for job, node, values in (
                ("ops/nodeplugin", "sick", sick),
                ("ops/nodeplugin", "healthy", healthy),
                ("ops/nodeplugin-other", "foreign", sick),
            )
        ]
    firing = {
        "expr": 'count by (alertname, node) (ALERTS{alertstate="firing"})',
        "eval_time": "13h" if "Forgotten" in alert else "30m",
        "exp_samples": [{"labels": f'{{alertname="{alert}", node="sick"}}', "value": 1}],
    }
    return {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}


@pytest.mark.skipif(os.geteuid() != 0, reason="unpacking promtool needs root")
def test_each_alert_fires_for_a_sick_node_of_its_own_release_and_no_other(tmp_path):
    rules = alert_rules()
    alerts = [rule["alert"] for rule in rules["groups"][0]["rules"]]
    assert alerts == [f"Nodeplugin{name}" for name in SERIES]
    cases = [alert_case(f"Nodeplugin{name}", metrics) for name, metrics in SERIES.items()]
    cases.append(alert_case("NodepluginPoolBusy", BUSY_BUT_BORROWED))
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": cases}))
    assert "SUCCESS" in run([promtool(), "test", "rules", tmp_path / "test.yaml"]).stdout
