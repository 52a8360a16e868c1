import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from sparkstack.kernels.nearest import Index, nearest


@given(
    st.integers(0, 999),
    st.integers(1, 700),
    st.integers(1, 9),
    st.integers(1, 30),
    st.sampled_from([0, 1000]),
)
def test_neighbours_are_the_exact_ones_with_ties_in_order(seed, size, axes, count, offset):
    rng, count = np.random.default_rng(seed), min(count, size)
    # A grid gives many ties, and the offset makes the float32 products too coarse to rank by.
    queries, points = (offset + rng.integers(-4, 5, (rows, axes)) / 8 for rows in (20, size))
    distances, found = nearest(queries, Index.of(points), count)
    expected = cdist(queries, points)
    np.testing.assert_array_equal(found, np.argsort(expected, kind="stable")[:, :count])
    np.testing.assert_allclose(distances, np.sort(expected)[:, :count])
