import pickle

import numpy as np
import pytest

from sklearn_cl.buffers import Buffer
from sklearn_cl.buffers._merge import MergeSource, fill_merged_buffer

parametrize_policies = pytest.mark.parametrize("policy", ["ecbrs", "cbrs", "reservoir", "ring"])


def add_indexed_rows(buffer, start, stop):
    """Add rows whose feature and extra columns hold the row's index in the stream."""
    indices = np.arange(start, stop)
    X, families = indices[:, None].astype(np.float32), indices % 3
    buffer.add(X, families, families, 0, number=indices, pair=np.c_[indices, -indices])
    return buffer


def assert_aligned(buffer):
    indices = buffer.X[:, 0]
    np.testing.assert_array_equal(buffer.extras["number"], indices)
    np.testing.assert_array_equal(buffer.extras["pair"], np.c_[indices, -indices])
    np.testing.assert_array_equal(buffer.families, indices % 3)


@parametrize_policies
def test_extra_columns_stay_aligned_with_rows(policy):
    buffer = Buffer(policy, 50, random_state=0)
    for start in range(0, 300, 20):
        assert_aligned(add_indexed_rows(buffer, start, start + 20))
    buffer.remove(1)
    assert_aligned(buffer)
    buffer.discard([0, 5])
    assert_aligned(buffer)
    assert_aligned(add_indexed_rows(pickle.loads(pickle.dumps(buffer)), 300, 400))


def test_extra_columns_stay_aligned_after_merge():
    buffers = [add_indexed_rows(Buffer("ecbrs", 30, 0), start, start + 100) for start in (0, 100)]
    merged = Buffer("ecbrs", 30, 0)
    fill_merged_buffer(
        merged, [MergeSource(buffer, np.arange(3), np.arange(3)) for buffer in buffers], benign=0
    )
    assert merged.X.min() < 100 <= merged.X.max()
    assert_aligned(merged)


@parametrize_policies
def test_discard_frees_only_requested_slots(policy):
    buffer = add_indexed_rows(Buffer(policy, 20, random_state=0), 0, 105)
    expected = np.delete(buffer.X[:, 0], [3, 7])
    buffer.discard([3, 7, 3])
    buffer.discard([])
    assert sorted(buffer.X[:, 0]) == sorted(expected)
    assert buffer.policy.n_seen_ == [35, 35, 35]
    assert {105, 106} <= set(add_indexed_rows(buffer, 105, 107).X[:, 0])


def test_extra_column_can_be_added_omitted_or_widened():
    buffer, row, zero = Buffer("ring", 3), np.ones((1, 1)), np.zeros(1, dtype=int)
    buffer.add(row, zero, zero)
    assert buffer.weights.tolist() == [1]
    buffer.add(row, zero, zero, weight=[2], logits=[[1.0]], name=["a"])
    buffer.add(row, zero, zero, weight=[0.5], logits=[[2.0, 3.0]], name=["longer"])
    assert buffer.weights.tolist() == [1, 2, 0.5]
    assert buffer.extras["name"].tolist() == ["", "a", "longer"]
    np.testing.assert_array_equal(buffer.extras["logits"], [[np.nan] * 2, [1, np.nan], [2, 3]])
    buffer.add(row.repeat(2, axis=0), zero.repeat(2), zero.repeat(2))
    assert buffer.weights.tolist() == [1, 1, 0.5]


def test_add_rejects_extra_column_of_wrong_length():
    buffer = Buffer("ring", 3)
    with pytest.raises(ValueError, match="each of the 2 rows"):
        buffer.add(np.ones((2, 1)), np.zeros(2, int), np.zeros(2, int), weight=[1])
    assert len(buffer) == 0
