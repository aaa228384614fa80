"""Normalization of labels in files and of free-text verdicts."""

import pytest

from sklearn_cl.datasets import read_flows, read_verdict
from sklearn_cl.exceptions import AmbiguousInputError

BENIGN_SYNONYMS = [
    "non-attack",
    "Not Malicious",
    "false positive",
    "FP",
    "False_Alarm",
    "benign (backup)",
]
UNLABELED_SYNONYMS = [
    "NeedManualLabel",
    "No Label",
    "<none>",
    "outlier",
    "not sure",
    "TBD",
    "?",
    "unlabeled",
]


def format_table(header, rows):
    return "".join(f"{line}\n" for line in [header, *rows])


def test_benign_and_undecided_labels_create_no_family(write_file):
    labels = ["benign", "ok", *BENIGN_SYNONYMS, *UNLABELED_SYNONYMS, "NoSQL injection", "Abnormal"]
    flows = read_flows(write_file(format_table("bytes,label", (f"5,{label}" for label in labels))))
    assert flows.y.tolist() == [0] * (2 + len(BENIGN_SYNONYMS)) + [-1] * len(UNLABELED_SYNONYMS) + [
        1,
        1,
    ]


def test_outlier_label_is_attack_when_benign_is_specified(write_file):
    assert read_flows(write_file("n,label\n1,inlier\n2,outlier\n"), benign="inlier").y.tolist() == [
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("expected", "verdicts"),
    [
        (
            "benign",
            [*BENIGN_SYNONYMS, "ok", " OK ", "Normal.", "no", "n", 0, False, "not an attack"],
        ),
        ("attack", ["TP", "true positive", "yes", "Malicious", "bad", 1, 1.0, "not benign"]),
        ("port scan", ["Port Scan", "port-scan", "PORT  SCAN!"]),
        (None, [*UNLABELED_SYNONYMS, "", " ", None, float("nan"), "scan?"]),
    ],
)
def test_read_verdict_normalizes_synonyms(expected, verdicts):
    assert [read_verdict(verdict) for verdict in verdicts] == [expected] * len(verdicts)


@pytest.mark.parametrize("verdict", ["bening", "nromal", "x", "wrong", "not a scan", "probably ok"])
def test_read_verdict_rejects_ambiguous_text(verdict):
    with pytest.raises(ValueError, match=f"Is '{verdict}' benign, or an attack"):
        read_verdict(verdict)


@pytest.mark.parametrize("name", ["label_tactic", "attack_type"])
def test_attack_type_none_is_benign(write_file, name):
    flows = read_flows(write_file(format_table(f"bytes,{name}", ["1,none", "2,Persistence", "3,"])))
    assert flows.family.tolist() == ["benign", "persistence", "unlabelled"]
    assert flows.label_column == name


def test_label_like_column_is_used_or_raises(write_file):
    assert read_flows(write_file("bytes,my_label\n1,benign\n2,dos\n")).y.tolist() == [0, 1]
    for header in ("a_label,b_label", "is_benign,n", "predicted_label,n", "attack_flag,n"):
        path = write_file(f"bytes,{header}\n1,0,0\n2,1,1\n")
        with pytest.raises(AmbiguousInputError, match=r"the label.*label="):
            read_flows(path)
        ignored = read_flows(path, label=False)
        assert (ignored.y.tolist(), ignored.label_column) == ([-1, -1], None)
        assert header.split(",")[0] not in ignored.X


@pytest.mark.parametrize(
    ("name", "values", "n_per_class", "is_feature"),
    [
        ("result", (0, 1), 2, False),
        ("result", ("pass", "fail"), 2, False),
        ("col7", (1, 0), 10, False),
        ("col7", (False, True), 10, False),
        ("col7", (0, 1), 3, True),
        ("col7", (60, 1500), 10, True),
        ("syn_flag", (0, 1), 10, True),
        ("resp_pkts", (1, 0), 10, True),
    ],
)
def test_label_copy_is_excluded_from_features(write_file, name, values, n_per_class, is_feature):
    rows = [f"5,{values[0]},benign", f"6,{values[1]},dos"] * n_per_class
    flows = read_flows(write_file(format_table(f"n,{name},label", rows)))
    assert flows.set_aside.get(name) == (None if is_feature else "gives the label away")


def test_flag_that_differs_from_label_once_is_feature(write_file):
    rows = ["5,0,benign", "6,1,dos"] * 60 + ["6,0,dos"]
    assert "result" in read_flows(write_file(format_table("n,result,label", rows))).X
