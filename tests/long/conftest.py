"""Tests in the guest that take too long for CI. `hack/test tests/long` runs them."""

from tests.guest.conftest import cluster

__all__ = ["cluster"]
