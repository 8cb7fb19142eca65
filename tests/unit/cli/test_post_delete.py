"""`post-delete` on a stand-in API server. tests/cluster has the chart's hook."""

import argparse
import contextlib

from nodeplugin.apiserver import fleet
from nodeplugin.cli import post_delete
from tests.standins.api_server import ApiServer
from tests.standins.kubectl import run_plugin


def test_each_report_with_a_heartbeat_is_marked_and_keeps_its_orders(tmp_path, capsys):
    with contextlib.closing(ApiServer(tmp_path).install_fleet()) as api:
        for name in ("ours", "another-releases"):
            status = {"version": "1", "conditions": [{"type": "Ready", "status": "True"}]}
            made = {"metadata": {"name": name}, "spec": {"cordon": ["p"]}, "status": status}
            api.put("sharedcpunodes", made)
        for name in ("ours", "deleted"):
            labels = {fleet.HEARTBEAT_LABEL: "true"}
            api.put("leases", {"metadata": {"name": fleet.heartbeat_name(name), "labels": labels}})
        post_delete.add_arguments(parser := argparse.ArgumentParser())
        assert post_delete.main(parser.parse_args([f"--kubeconfig={api.kubeconfig}"])) == 0
        assert capsys.readouterr().out == "Marked 1 report as stopped.\n"
        ours, other = run_plugin(api, "status --json").json()["nodes"]
        assert (ours["state"], ours["reason"]) == ("stopped", "its daemon has been uninstalled")
        assert [each["conditions"][0]["status"] for each in (ours, other)] == ["False", "True"]
        assert api.objects["sharedcpunodes"]["ours"]["spec"]["cordon"] == ["p"]
