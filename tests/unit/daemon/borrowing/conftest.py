import pytest

from tests import lending


@pytest.fixture
def rig():
    with lending.fresh_rig() as made:
        yield made
        print(made.log())
