"""Each query of the dashboard, put to a real Prometheus that scrapes a daemon between stand-ins."""

import contextlib
import json
import os
import subprocess
from urllib.parse import urlencode

import pytest

from testbed import wait_for
from testbed.supplies import debian
from tests.machines import write
from tests.standins.api_server import NODE, ApiServer
from tests.standins.pages import code, free_port, get
from tests.standins.preludes import NO_FINDINGS, in_a_fleet
from tests.standins.rig import temporary_rig
from tools import chart

VARIABLES = {"$job": "nodeplugin", "$node": ".*", "$__rate_interval": "1m"}


@contextlib.contextmanager
def prometheus(directory, target):
    scrape = {"job_name": "nodeplugin", "scrape_interval": "200ms"}
    scrape["static_configs"] = [{"targets": [f"127.0.0.1:{target}"], "labels": {"node": NODE}}]
    config = write(directory / "prometheus.yaml", json.dumps({"scrape_configs": [scrape]}))
    program, own = debian.unpacked(debian.STABLE, "prometheus") / "usr/bin/prometheus", free_port()
    flags = f"--config.file={config}", f"--storage.tsdb.path={directory}/data"
    with subprocess.Popen([program, *flags, f"--web.listen-address=127.0.0.1:{own}"]) as server:
        try:
            wait_for(lambda: code(own, "/-/ready") == 200, "Prometheus")
            yield lambda query: json.loads(
                get(own, f"/api/v1/query?{urlencode({'query': query})}")[1]
            )
        finally:
            server.kill()


@pytest.mark.skipif(os.geteuid() != 0, reason="unpacking Prometheus needs root")
def test_every_panel_has_data(tmp_path):
    port = free_port()
    dashboard = (chart.CHART / "dashboard.json").read_text()
    for name, value in VARIABLES.items():
        dashboard = dashboard.replace(name, value)
    queries = [
        each["expr"] for panel in json.loads(dashboard)["panels"] for each in panel["targets"]
    ]
    with temporary_rig() as rig, contextlib.closing(ApiServer(rig.root).install_fleet()) as api:
        flags = "--fleet", f"--kubeconfig={api.kubeconfig}", f"--node-name={NODE}"
        rig.start(
            None, *flags, f"--metrics-address=127.0.0.1:{port}", prelude=in_a_fleet(0) + NO_FINDINGS
        )
        rig.run(rig.pod(unknown="so that there is a problem"))
        with prometheus(tmp_path, port) as ask:
            for query in queries:
                wait_for(lambda query=query: ask(query).get("data", {}).get("result"), query, 30)
            assert [ask(query)["data"]["result"][0]["value"][1] for query in queries[:3]] == list(
                "101"
            )
