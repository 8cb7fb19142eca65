"""Marks that choose a test's flavours."""

import pytest

# This leaves out 1.32. If that is only to keep CI short, tests/long/older runs the test there.
NEWER = pytest.mark.parametrize("cluster", ["1.34-gates", "crio"], indirect=True)
