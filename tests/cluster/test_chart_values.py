"""A real API server takes what the chart makes of values that clash."""

import pytest
import yaml

from tests.chart_values import CLASHING, template

pytestmark = pytest.mark.parametrize("cluster", ["1.34-gates"], indirect=True)

NOT_INSTALLED = ("PodMonitor", "PrometheusRule", "SecurityContextConstraints")


@pytest.mark.parametrize("case", CLASHING)
def test_the_api_server_takes_every_object(cluster, tmp_path, case):
    release, values = CLASHING[case]
    text = template(tmp_path, values, release, "--api-versions=batch/v1/Job", "--namespace=default")
    documents = [
        each
        for each in text.split("\n---\n")
        if (found := yaml.safe_load(each)) and found["kind"] not in NOT_INSTALLED
    ]
    flags = "--dry-run=server", "--server-side", "--force-conflicts", "--validate=strict"
    said = cluster.kubectl("apply", *flags, "-f", "-", stdin="\n---\n".join(documents))
    assert said.count("(server dry run)") == len(documents)
