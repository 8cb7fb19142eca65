"""Marks that choose a test's flavours."""

import pytest

# A slow module takes this mark to keep CI short, and tests/long/older runs its tests on 1.32.
NEWER = pytest.mark.parametrize("cluster", ["1.34-gates", "crio"], indirect=True)
