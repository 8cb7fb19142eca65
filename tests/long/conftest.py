"""Tests in the guest that take too long for CI. `hack/test tests/long` runs them."""

from tests.guest.conftest import cluster, pytest_runtest_makereport

__all__ = ["cluster", "pytest_runtest_makereport"]
