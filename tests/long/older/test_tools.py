"""`advise`, `verify` and `doctor` with a kubelet that leaves CPU quotas finite."""

import pytest

from tests.cluster.test_advise import *  # noqa: F403
from tests.cluster.test_operator_tools import *  # noqa: F403

pytestmark = pytest.mark.usefixtures("tidy")
