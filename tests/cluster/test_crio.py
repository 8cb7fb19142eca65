"""What only CRI-O does to containers. CPU 0 is the pool, and CPU 1 can be exclusive."""

import pytest

from testbed import container, pod
from tests import real
from tests.real import run_pods

pytestmark = pytest.mark.parametrize("cluster", ["crio"], indirect=True)


@pytest.mark.parametrize("has_daemon", [True, False], ids=["emptied", "mended"])
def test_crios_variable_brings_no_other_pods_exclusive_cpu(cluster, has_daemon):
    variable = {"name": "OPENSHIFT_SHARED_CPUS", "value": "1"}
    with real.tidy(cluster):
        if has_daemon:
            real.start_daemon(cluster, {"sharedCpus": "0"})
        [plain] = run_pods(cluster, pod("plain", container(cpu=None, mixed=False, env=[variable])))
        if not has_daemon:
            real.start_daemon(cluster, {"sharedCpus": "0"})
        [mixed] = run_pods(cluster, pod("mixed"))
        assert f"OPENSHIFT_SHARED_CPUS={'' if has_daemon else 1}" in plain.environment()
        plain.wait_cpuset(mixed.shared())
