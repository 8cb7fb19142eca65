"""Restarts around a mixed pod. Kubernetes 1.32 cannot resize one by default."""

from tests.cluster.test_restarts import (  # noqa: F401
    _prompt_kubelet,
    mixed,
    test_a_restarting_container_waits_for_the_daemon_and_then_outlives_ten_kubelets,
    test_the_cpuset_outlasts_each_restart,
)
