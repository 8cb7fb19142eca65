"""A ticket's blocker on containerd 1.7."""

import pytest

from tests.cluster.test_fail_closed import *  # noqa: F403

pytestmark = pytest.mark.usefixtures("without_cdi")
