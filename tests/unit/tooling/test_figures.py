import pytest

from tests.benchmarks.figures import median_and_interval


# These are the ranks that tables of the sign test give.
@pytest.mark.parametrize(
    ("size", "low", "high"), [(6, 1, 6), (10, 2, 9), (20, 6, 15), (40, 14, 27)]
)
def test_a_median_has_the_interval_of_the_sign_test(size, low, high):
    assert median_and_interval(range(size, 0, -1)) == ((size + 1) / 2, low, high)
