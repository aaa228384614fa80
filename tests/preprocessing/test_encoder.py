import io
import math
import pickle
import warnings
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_cl import load, save
from sklearn_cl.datasets import read_flows
from sklearn_cl.exceptions import ColumnMismatchWarning
from sklearn_cl.preprocessing import FlowEncoder
from sklearn_cl.preprocessing._field_encoding import CODE_BITS

MISSING, MAX_MAGNITUDE, BITS = -2.5, np.float32(1e15), 20


@pytest.fixture
def first_chunk():
    return pd.DataFrame({"bytes": [181, 0, 1e9], "service": ["http", "dns", None], "up": True})


def encode_on_all_paths(encoder, X):
    """Encode X as a small frame, within a large frame and as dicts, and assert equal results."""
    small = encoder.transform(X)
    large = encoder.transform(X.iloc[np.arange(3000) % len(X)])
    assert_array_equal(large, small[np.arange(3000) % len(X)], strict=True)
    rows = list(map(encoder.row_encoder(), X.to_dict("records")))
    assert_array_equal(np.array(rows), small, strict=True)
    assert small.dtype == np.float32
    assert np.isfinite(small).all()
    return small


@parametrize_with_checks([FlowEncoder()])
def test_flow_encoder_passes_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("error")
def test_sentinel_values_stay_distinct_and_scalable():
    X = pd.DataFrame({"rate": [0, -1, np.nan, np.inf, -np.inf, 1e300, 1e9]})
    encoded = encode_on_all_paths(FlowEncoder().fit(X), X)
    assert encoded[:, 0].tolist() == [
        0,
        -1,
        MISSING,
        MAX_MAGNITUDE,
        -MAX_MAGNITUDE,
        MAX_MAGNITUDE,
        1e9,
    ]
    assert_array_equal(FlowEncoder().fit_transform(X.to_numpy()), encoded)
    assert np.isfinite(StandardScaler().fit_transform(np.tile(encoded, (10_000, 1)))).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Series([" 80 ", "0x0303", "Infinity", "1e3"]), [80, 771, MAX_MAGNITUDE, 1000]),
        (pd.Series(["", "-", "?", "NaN", "N/A", None]), [MISSING] * 6),
        (pd.Series([True, None, "false"], dtype=object), [1, MISSING, 0]),
        (pd.Series([True, None], dtype="boolean"), [1, MISSING]),
        (pd.Series([7, None], dtype="Int64"), [7, MISSING]),
        (pd.Series([0.5, None], dtype="float64[pyarrow]"), [0.5, MISSING]),
        (pd.Series([2**64 - 1, 3], dtype="uint64"), [MAX_MAGNITUDE, 3]),
        (pd.Series([-(10**400), Decimal("1.5"), b"2"], dtype=object), [-MAX_MAGNITUDE, 1.5, 2]),
        (pd.Series([6, 17, None], dtype="category"), [6, 17, MISSING]),
    ],
)
def test_numeric_values_are_parsed_from_any_dtype(column, expected):
    encoder = FlowEncoder().fit(pd.DataFrame({"x": [1.0]}))
    assert encode_on_all_paths(encoder, column.to_frame("x")).ravel().tolist() == expected


def test_hash_codes_match_those_in_saved_models():
    encoded = FlowEncoder().fit_transform([["tcp"], [b"tcp"], [" tcp "], [None]])
    assert encoded[:, 0].tolist() == [MISSING] * 4
    codes = ["".join(map(str, row)) for row in (8 * encoded[:, 1:]).astype(int)]
    assert codes == ["11000000101101101000"] * 3 + ["0" * BITS]


def test_unseen_category_has_fixed_width_and_stable_code(first_chunk):
    encoder = FlowEncoder().fit(first_chunk)
    second_chunk = first_chunk.assign(service=["irc", "ftp", "http"])
    before = encode_on_all_paths(encoder, second_chunk)
    assert before.shape == encoder.transform(first_chunk).shape == (3, 3 + BITS)
    assert len(np.unique(before[:, 3:], axis=0)) == 3
    assert_array_equal(encoder.partial_fit(second_chunk).transform(second_chunk), before)
    assert_array_equal(FlowEncoder().fit_transform(second_chunk), before)  # another shard


def test_initially_empty_column_encodes_text_and_numbers():
    encoder = FlowEncoder().fit(pd.read_csv(io.StringIO("bytes,service\n1,\n2,\n")))
    later_chunk = pd.DataFrame({"bytes": 1, "service": ["http", "dns", "53", "80", None]})
    assert len(np.unique(encode_on_all_paths(encoder, later_chunk), axis=0)) == 5


def test_text_in_numeric_column_is_missing_and_warns():
    encoder = FlowEncoder().fit(pd.DataFrame({"port": [80]}))
    with pytest.warns(ColumnMismatchWarning, match="'port' held only numbers"):
        encoded = encode_on_all_paths(encoder, pd.DataFrame({"port": ["443", "oops"]}))
    assert encoded.ravel().tolist() == [443, MISSING]


@pytest.mark.parametrize("n_repeats", [1, 1000])
def test_encode_rows_warns_on_text_unless_disabled(n_repeats):
    encoder = FlowEncoder().fit(pd.DataFrame({"port": [80]}))
    X = pd.DataFrame({"port": ["443", "oops"] * n_repeats})
    with pytest.warns(ColumnMismatchWarning, match="'port'"):
        expected = encoder.encode_rows(X)
    with warnings.catch_warnings(action="error"):
        assert_array_equal(encoder.encode_rows(X, warn_on_text=False), expected, strict=True)


def test_transform_matches_columns_by_name(first_chunk):
    encoder, reversed_columns = FlowEncoder().fit(first_chunk), first_chunk.iloc[:, ::-1]
    expected = encoder.transform(first_chunk)
    assert_array_equal(encode_on_all_paths(encoder, reversed_columns), expected)
    assert_array_equal(FlowEncoder().fit_transform(reversed_columns), expected)
    with pytest.warns(ColumnMismatchWarning, match="Ignoring columns.*'ttl'"):
        assert_array_equal(encoder.transform(first_chunk.assign(ttl=64)), expected)
    for method in (encoder.transform, encoder.partial_fit):
        with pytest.raises(ValueError, match=r"lacks columns.*'service'"):
            method(first_chunk.drop(columns="service"))


@pytest.mark.parametrize("n_rows", [3, 1000])
@pytest.mark.parametrize("make_transform_frame", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("make_fit_frame", [pd.DataFrame, pl.from_pandas, pa.table])
def test_transform_matches_columns_by_name_across_frame_libraries(
    first_chunk, make_fit_frame, make_transform_frame, n_rows
):
    X = first_chunk.assign(port=pd.Categorical(["80", None, "53"]), packets=[4, 5, 6])
    X = X.iloc[np.arange(n_rows) % 3].reset_index(drop=True)
    encoder = FlowEncoder().fit(make_fit_frame(X))
    assert encoder.feature_names_in_.tolist() == X.columns.tolist()
    assert_array_equal(
        encoder.transform(make_transform_frame(X.iloc[:, ::-1])), FlowEncoder().fit_transform(X)
    )
    with pytest.raises(ValueError, match=r"lacks columns.*'bytes'"):
        encoder.transform(make_transform_frame(X.rename(columns={"bytes": "octets"})))


def test_field_encoding_is_equal_for_file_frame_and_dict(tmp_path):
    fields = pd.DataFrame(
        {
            "proto": ["TCP", "tcp", " Udp ", "(empty)"],
            "flag": ["sf", "SF", "Rej", "#N/A"],
            "history": ["ShAD", "ShAd", "F", "-"],
            "local_orig": ["T", "F", "true", "-"],
            "bytes": ["2.1 M", "\N{MINUS SIGN}1", "0x10", "7"],
        }
    )
    fields.to_csv(tmp_path / "flows.csv", index=False)
    from_file = read_flows(tmp_path / "flows.csv").X
    encoder = FlowEncoder().fit(from_file)
    assert_array_equal(encode_on_all_paths(encoder, fields), encoder.transform(from_file))
    categorical_fields = fields.astype({"local_orig": "category"})  # makes it a text column
    assert_array_equal(
        FlowEncoder().fit_transform(categorical_fields), encoder.transform(from_file)
    )
    assert len(np.unique(FlowEncoder().fit_transform(fields[["history"]]), axis=0)) == 4


def test_format_1_encoder_keeps_its_parser_version(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "persistence" / "format_1.zip") as archive:
        encoder = load(archive.extract("network-encoded.model", tmp_path))[0]
    save(encoder, tmp_path / "again")
    encoder = load(tmp_path / "again")
    X = pd.DataFrame(1, range(4), encoder.columns_).assign(proto=["tcp", "TCP", "T", "(empty)"])
    encoded = pd.DataFrame(encode_on_all_paths(encoder, X), columns=encoder.get_feature_names_out())
    bits = (8 * encoded.filter(like="proto_bit")).astype(int).astype(str)
    assert ["".join(row) for row in bits.to_numpy()] == [
        "11000000101101101000",
        "01101011001000000100",
        "00001011011111101101",
        "00000011010001111001",
    ]
    assert encoded["proto"].tolist() == [MISSING] * 4


def test_lost_columns_reports_blank_and_text_columns():
    half_missing = [1.0, None] * 50
    X = pd.DataFrame(
        {"bytes": 1, "flag": "SF", "port": 80, "duration": half_missing, "service": None}
    )
    encoder = FlowEncoder().fit(X)
    assert encoder.lost_columns(X) == {}
    assert encoder.lost_columns(X.assign(flag=3, bytes=[None] + [1] * 99)) == {}
    assert encoder.lost_columns(X[1:20:2]) == {}  # too few rows to report an empty column
    later_chunk = X.assign(bytes=half_missing, flag="-", port=["http", 80] * 50, duration=None)
    missing_columns = encoder.lost_columns(later_chunk)
    assert {name: (reason, rows.sum()) for name, (reason, rows) in missing_columns.items()} == {
        "bytes": ("blank", 50),
        "flag": ("blank", 100),
        "port": ("text", 50),
        "duration": ("blank", 100),
    }
    assert missing_columns["port"].rows[:2].tolist() == [True, False]


@pytest.mark.filterwarnings("error")
def test_unused_categories_are_ignored():
    encoder = FlowEncoder().fit(pd.DataFrame({"port": [80]}))
    X = pd.DataFrame({"port": pd.Categorical(["53"], categories=["http", "53"])})
    assert encode_on_all_paths(encoder, X).tolist() == [[53]]


def test_lists_and_object_arrays_are_matched_by_position(first_chunk):
    reversed_columns = first_chunk.iloc[:, ::-1]
    encoder = FlowEncoder().fit(reversed_columns)
    for rows in (reversed_columns.to_numpy(), reversed_columns.to_numpy().tolist()):
        assert_array_equal(encoder.transform(rows), encoder.transform(first_chunk))
    numbers = pd.DataFrame({"b": [1.0], "a": [2.0]})
    assert FlowEncoder().fit(numbers).transform(numbers.to_numpy()).tolist() == [[2, 1]]


def test_source_columns_map_outputs_to_inputs():
    X = pd.DataFrame({"x10": [10], "proto": ["tcp"], "x2": [2]})
    encoder = FlowEncoder().set_output(transform="pandas")
    encoded = encoder.fit_transform(X)
    assert encoded.columns.tolist()[:4] == ["proto", "x2", "x10", "proto_bit0"]
    assert encoded[["x2", "x10"]].to_numpy().tolist() == [[2, 10]]
    sources = encoder.feature_names_in_[encoder.source_columns_]
    assert sources.tolist() == ["proto", "x2", "x10", *["proto"] * BITS]


def test_row_encoder_treats_absent_key_as_missing(first_chunk):
    encode = FlowEncoder().fit(first_chunk).row_encoder()
    assert encode({"up": False}).tolist() == [MISSING, MISSING, 0, *[0] * BITS]


@pytest.mark.parametrize("n_rows", [1, 1000])
@pytest.mark.parametrize("column", ["bytes", "service"])
@pytest.mark.parametrize("value", [pd.Timestamp("2017-07-03"), ["a", "list"], 1j])
def test_unsupported_value_error_names_column(first_chunk, value, column, n_rows):
    encoder = FlowEncoder().fit(first_chunk)
    before = pickle.dumps(encoder)
    invalid_chunk = first_chunk.iloc[[0] * n_rows].assign(**{column: [value] * n_rows})
    for method in (encoder.fit, encoder.transform):
        with pytest.raises(ValueError, match=f"Column '{column}' cannot be encoded"):
            method(invalid_chunk)
    assert pickle.dumps(encoder) == before


def test_fit_rejects_empty_table_and_duplicate_names(first_chunk):
    with pytest.raises(ValueError, match="at least one row"):
        FlowEncoder().fit(first_chunk[:0])
    with pytest.raises(ValueError, match="duplicate column names: 'up'"):
        FlowEncoder().fit(first_chunk[["up", "up"]])


FIELD_VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)


@pytest.mark.filterwarnings("ignore:Column")
@settings(max_examples=40)
@given(st.lists(st.tuples(FIELD_VALUES, FIELD_VALUES), min_size=1, max_size=6))
def test_row_encoding_is_independent_of_other_rows(rows):
    X = pd.DataFrame(rows, columns=["a", "b"], dtype=object)
    encoder = FlowEncoder().fit(X[:1])
    assert_array_equal(encode_on_all_paths(encoder, X)[-1:], encoder.transform(X[-1:]))


@pytest.mark.parametrize("pattern", ["nsl-kdd/*.txt.gz", "unsw-nb15/*", "*/*conn.log*"])
def test_hash_collisions_on_real_data_are_within_birthday_bound(data_dir, pattern):
    """The collision rate is at most that of a uniform hash: one in 2**CODE_BITS pairs."""
    paths = sorted(data_dir.glob(pattern))
    tables = [read_flows(path).X.select_dtypes("category") for path in paths]
    assert len(tables[0].columns) >= 3
    for name in tables[0]:
        words = sorted({word for table in tables for word in table[name].dropna().unique()} | {"?"})
        words = [[word] for word in words if word != "-"]
        n_codes = len(np.unique(FlowEncoder().fit_transform(words), axis=0))
        assert len(words) - n_codes <= math.comb(len(words), 2) // 2**CODE_BITS, name
