"""Parsing of single fields."""

import math

import pytest

from sklearn_cl._utils.fields import parse_field


@pytest.mark.parametrize(
    ("field", "column", "expected"),
    [
        (" TCP ", "proto", "tcp"),
        (b"TCP", "proto", "tcp"),
        ("ShAd", 0, "ShAd"),
        ("5G", "radio", "5g"),
        ("0 days 00:01:04.5", "duration", 64.5),
        ("sf", "Conn State", "SF"),
        ("sSR", "state", "sSR"),
        ("ShAd", "history", "ShAd"),
        ("F", "history", "F"),
        ("F", "local_orig", 0),
        ("0x0303", "dport", 771),
        ("\N{MINUS SIGN}1", "n", -1),
        ("(1)", "n", -1),
        ("1.5-", "n", -1.5),
        ("2.1 M", "bytes", 2_100_000),
        ("1_000", "n", "1_000"),
        (10**400, "n", math.inf),
    ],
    ids=lambda value: str(value)[:12],
)
def test_parse_field_returns_number_or_category(field, column, expected):
    assert parse_field(field, column) == expected


@pytest.mark.parametrize("field", [None, "", "-", "(empty)", "N/A", "#DIV/0!", "<none>", "NaN"])
def test_parse_field_returns_nan_for_null_markers(field):
    assert math.isnan(parse_field(field, "n"))
