"""An upgrade under systemd, from the previous release and under its pods."""

import pytest

from nodeplugin.names import BUDGET_RESOURCE
from testbed import container, pod
from tests import claims, real, releases, service
from tests.compatibility import PREVIOUS
from tests.machines import TWO_POOLS

DROP_INS = "/etc/systemd/system/nodeplugin.service.d"


@pytest.mark.parametrize("flags", [(), (*claims.FLAGS, "--fail-closed")], ids=["defaults", "dra"])
def test_no_pod_is_lost_and_each_can_restart(cluster, tmp_path, flags):
    node, manifests = cluster.node, [pod("ticket", container(limits={BUDGET_RESOURCE: 20}))]
    (old := tmp_path / "old").mkdir()
    releases.export_source(PREVIOUS, old)
    service.download_locked(tmp_path / "wheels", "x86_64", source=old)
    if flags:
        manifests.append(claims.claim_pod("claim"))
        node.write(f"{DROP_INS}/cdi.conf", (old / "systemd/cdi.conf").read_text())
        unit = f'[Service]\nEnvironment="NODEPLUGIN_FLAGS={" ".join(flags)}"\n'
        node.write(f"{DROP_INS}/flags.conf", unit)
    real.forget_tickets(cluster)
    with (
        claims.applied(cluster, claims.CLASS, claims.claim_template("pool")),
        service.without_the_launcher(node, tmp_path) as variables,
        service.installed(cluster, TWO_POOLS, env=variables, source=old),
    ):
        try:
            apps = real.run_pods(cluster, *manifests)
            assert "way" not in real.status(node)
            node.run("rm", "-r", service.CLONE)
            service.copy_clone(node, service.CLONE)
            node.run("env", *variables, f"{service.CLONE}/systemd/install", timeout=900)
            real.wait_ready(cluster)
            assert real.status(node)["way"]["servedAs"] == "tickets"
            for app in apps:
                app.assert_untouched()
                pool = app.shared()
                assert str(pool) in ("2-3", "10-11")
                assert real.restart_container(cluster, app).shared() == pool
            assert real.status(node)["problems"] == []
        finally:
            cluster.delete_pods()  # a pod with a claim cannot end without the driver
            node.run("rm", "-rf", DROP_INS)
