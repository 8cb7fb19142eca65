"""`pre-delete` on a node. tests/cluster has the chart's hook."""

from tests.machines import TWO_POOLS
from tests.standins.rig import eventually_equal


def test_it_names_the_containers_and_claims_that_need_the_daemon(rig, dra, cli):
    def check():
        return cli("pre-delete", f"--run-dir={rig.run_dir}")

    assert check()[0] == 0  # no daemon has run
    dra.start(TWO_POOLS).prepared("cu", "numa0")
    app = rig.run(rig.pod("du"))
    code, _, err = check()
    assert (code, "container ran/du/app" in err, "claim cu" in err) == (1, True, True)
    rig.runtime.stop(app)
    dra.driver.unprepare("cu")
    eventually_equal(lambda: check()[0], 0)
