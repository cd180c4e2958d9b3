import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from tubelet_server.temporal.assignment import UNMATCHED, best_matching


@settings(max_examples=300)
@given(st.integers(0, 2**32), st.integers(0, 12), st.integers(0, 12), st.sampled_from([0, 1, 9]))
def test_matching_gains_as_much_as_scipys(seed, rows, columns, decimals):
    gains = np.random.default_rng(seed).normal(size=(rows, columns)).round(decimals)
    pairs = [(row, to) for row, to in enumerate(best_matching(gains)) if to != UNMATCHED]
    positive = gains.clip(min=0)
    assert len({column for _, column in pairs}) == len(pairs)
    assert all(gains[pair] > 0 for pair in pairs)
    assert sum(gains[pair] for pair in pairs) == pytest.approx(
        positive[linear_sum_assignment(positive, maximize=True)].sum()
    )
