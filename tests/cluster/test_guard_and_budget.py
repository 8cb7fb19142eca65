"""Guard and budget on this machine's kernel, whichever cgroup version it has."""

import pytest

from tests import protection, real


@pytest.mark.parametrize("check", [protection.check_guard, protection.check_budget])
def test_on_the_host(cluster, check):
    with real.tidy(cluster):
        real.start_daemon(cluster, {"sharedCpus": "0"})
        check(cluster)
