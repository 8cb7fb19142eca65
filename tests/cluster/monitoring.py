"""The chart's alert rules, and Prometheus's promtool. Fetching promtool needs root."""

import yaml

from testbed.supplies import debian
from tools import chart


def alert_rules():
    rendered = chart.template(
        "--set=config.sharedCpus=0,metrics.podMonitor.enabled=true,metrics.alerts.enabled=true",
        "--show-only=templates/daemon/alerts.yaml",
        namespace="ops",
    )
    return yaml.safe_load(rendered)["spec"]


def promtool():
    return debian.unpacked(debian.STABLE, "promtool") / "usr/bin/promtool"
