from tests.soak.run import soak


def test_a_short_run_of_faults_breaks_no_promise(cluster):
    outcome = soak(cluster, count=8, seed=cluster.flavour)
    assert (outcome.faults.total(), outcome.violations) == (8, [])
