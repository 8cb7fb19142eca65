"""Tests that take too long for CI. Those with no `cluster` of their own share the guest."""

from tests.guest.conftest import cluster

__all__ = ["cluster"]
