"""Tests that take too long for CI. A test with no `cluster` of its own shares the guest."""

from tests.guest.conftest import cluster

__all__ = ["cluster"]
