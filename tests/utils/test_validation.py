"""Validation of rows and sample weights, on the fast path and through scikit-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from sklearn_cl import BufferedForestClassifier
from sklearn_cl._utils.validation import (
    FAST_PATH_MAX_ROWS,
    check_prediction_input,
    check_rows,
    check_weights,
)

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "rate": rng.random(FAST_PATH_MAX_ROWS + 1),
        "bytes": rng.integers(10**9, size=FAST_PATH_MAX_ROWS + 1),
    }
)
parametrize_row_count = pytest.mark.parametrize("n_rows", [1, FAST_PATH_MAX_ROWS + 1])


@pytest.fixture(scope="module")
def model():
    return BufferedForestClassifier(n_estimators=1).fit(FRAME[:20], np.arange(20) % 2)


@parametrize_row_count
@pytest.mark.parametrize("dtype", [int, float, bool, "Int64", str])
def test_check_query_converts_small_and_large_frames_equally(model, n_rows, dtype):
    frame = FRAME[:n_rows].astype({"bytes": dtype})
    rows = check_prediction_input(model, frame)
    assert rows.dtype == np.float32
    np.testing.assert_array_equal(rows, frame.astype(float).to_numpy(np.float32))


@parametrize_row_count
@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda frame: frame[["bytes"]], "rate"),
        (lambda frame: frame.rename(columns={"rate": "speed"}), "speed"),
        (lambda frame: frame.assign(rate="tcp"), "contains text"),
        (lambda frame: frame.assign(rate=1e300), "too large for float32"),
        (lambda frame: frame[:0], "0 sample"),
    ],
)
def test_check_query_rejects_invalid_small_and_large_frames(model, n_rows, corrupt, message):
    with pytest.raises(ValueError, match=message):
        check_prediction_input(model, corrupt(FRAME[:n_rows]))


@parametrize_row_count
def test_check_query_warns_of_array_without_feature_names(model, n_rows):
    with pytest.warns(UserWarning, match="valid feature names"):
        check_prediction_input(model, FRAME[:n_rows].to_numpy(np.float32))


@parametrize_row_count
@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas, pa.RecordBatch.from_pandas]
)
def test_check_query_matches_columns_by_name(convert, n_rows):
    model = BufferedForestClassifier(n_estimators=1).fit(convert(FRAME[:20]), np.arange(20) % 2)
    assert model.feature_names_in_.tolist() == ["rate", "bytes"]
    rows = check_prediction_input(model, convert(FRAME[:n_rows][["bytes", "rate"]]))
    np.testing.assert_array_equal(rows, FRAME[:n_rows].to_numpy(np.float32))


@pytest.mark.parametrize("sparse_class", [sparse.csr_matrix, sparse.csc_array, sparse.dok_array])
def test_check_rows_densifies_sparse_input(sparse_class):
    rows = check_rows(BufferedForestClassifier(), sparse_class(np.eye(3)), reset=True)
    assert type(rows) is np.ndarray
    np.testing.assert_array_equal(rows, np.eye(3, dtype=np.float32), strict=True)


def test_check_rows_rejects_oversized_sparse_input():
    with pytest.raises(ValueError, match="fewer rows at a time"):
        check_rows(BufferedForestClassifier(), sparse.eye_array(100_000), reset=True)


@pytest.mark.parametrize(
    ("sample_weight", "expected"),
    [(None, [1, 1]), (3, [3, 3]), (pd.Series([0, 2], index=[7, 5]), [0, 2])],
)
def test_check_weights_returns_one_weight_per_row(sample_weight, expected):
    np.testing.assert_array_equal(
        check_weights(sample_weight, 2), np.float32(expected), strict=True
    )


@pytest.mark.parametrize(
    ("sample_weight", "message"),
    [
        (["scan", "worm"], "family="),
        ([1, -1], "Negative"),
        ([1, np.nan], "NaN"),
        ([1, 1e300], "too large"),
        ([1, 1, 1], "one value for each row"),
    ],
)
def test_check_weights_rejects_invalid_values(sample_weight, message):
    with pytest.raises(ValueError, match=message):
        check_weights(sample_weight, 2)
