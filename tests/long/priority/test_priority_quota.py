"""The chart on an API server that admits system priority classes only with a quota."""

from testbed import fixtures, wait_for
from tools import chart

WEBHOOK_ALONE = "--set=daemon.enabled=false,webhook.enabled=true"


def test_the_chart_brings_the_quota_that_its_pods_need():
    with fixtures.only_cluster("1.34-quota", node=False) as cluster:
        helm = ["helm", "upgrade", "--install", "nodeplugin", chart.CHART, WEBHOOK_ALONE]
        cluster.run([*helm, "--set=priorityQuota=false"])
        wait_for(lambda: "insufficient quota" in cluster.kubectl("get", "events"), "a refusal")
        assert cluster.pod_names() == []
        cluster.run([*helm, "--reset-values"])
        wait_for(lambda: len(cluster.pod_names()) == 2, "its pods", 120)
