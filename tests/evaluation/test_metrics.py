import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from sklearn_cl.evaluation import (
    detection_metrics,
    family_recall_score,
    point_adjusted_f1,
    recall_per_family,
)


@pytest.mark.parametrize("constant", [0.0, 0.5, 1.0])
def test_constant_score_gives_prevalence_precision_and_zero_recall(constant):
    y, scores = [0] * 99 + [1], [constant] * 100
    assert detection_metrics(y, scores) == pytest.approx(
        {"roc_auc": 0.5, "ap_attack": 0.01, "ap_benign": 0.99, "family_recall": 0.0}
    )
    assert recall_per_family(y, scores, [None] * 99 + ["worm"]).to_dict() == {"worm": 0.0}


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("rate", [0, 0.01, 0.29])
def test_recall_equals_best_roc_point_within_false_alarm_rate(seed, rate):
    rng = np.random.default_rng(seed)
    family = np.r_[["benign"] * 100, rng.choice(["a", "b", "c"], 60)]
    y = family != "benign"
    scores = (rng.normal(size=160) + y).round(seed % 3)  # rounding makes ties
    expected = {}
    for name in "abc":
        rows = ~y | (family == name)
        false_alarms, recall, _ = roc_curve(y[rows], scores[rows], drop_intermediate=False)
        expected[name] = recall[false_alarms <= rate].max()

    actual = recall_per_family(y, scores, family, false_alarm_rate=rate)
    assert actual.to_dict() == pytest.approx(expected)
    assert detection_metrics(y, scores, family, false_alarm_rate=rate) == pytest.approx(
        {
            "roc_auc": roc_auc_score(y, scores),
            "ap_attack": average_precision_score(y, scores),
            "ap_benign": average_precision_score(~y, -scores),
            "family_recall": np.mean(list(expected.values())),
        }
    )


def test_family_recall_weights_small_and_large_families_equally():
    labels = ["normal"] * 100 + ["flood"] * 1000 + ["rootkit"] * 2
    metrics = detection_metrics(labels, [0.1] * 100 + [0.9] * 1000 + [0.0] * 2)
    assert metrics["roc_auc"] > 0.99
    assert metrics["family_recall"] == 0.5


@pytest.mark.parametrize(
    ("y", "benign"),
    [
        ([0, 0, 1, -1], "auto"),
        ([0.0, 0.0, 1.0, np.nan], "auto"),
        (pd.Series(["BENIGN", "BENIGN", "attack", None], index=[7, 5, 3, 1]), "auto"),
        (["ok", "ok", "bad", None], "auto"),
        ([5, 5, 0, -1], 5),
    ],
)
def test_detection_metrics_accept_any_label_type_and_ignore_unlabeled_rows(y, benign):
    assert set(detection_metrics(y, [0.1, 0.2, 0.9, 0.15], benign_label=benign).values()) == {1.0}


def test_recall_per_family_uses_label_when_family_is_missing():
    assert list(recall_per_family([0, 1, 1], [0, 1, 1], ["", None, "x"]).index) == ["attack", "x"]
    assert list(recall_per_family([0, 1, 1], [0, 1, 1], ["", "", "x"]).index) == ["attack", "x"]
    assert list(recall_per_family(["normal", "dos"], [0, 1]).index) == ["dos"]


@pytest.mark.parametrize("y", [[0, 0], [1, 1], [-1, -1]])
def test_detection_metrics_are_nan_for_single_class(y):
    assert np.isnan(list(detection_metrics(y, [0.1, 0.9]).values())).all()


def test_family_recall_score_rejects_invalid_input():
    with pytest.raises(ValueError, match="inconsistent numbers"):
        family_recall_score([0, 1], [0, 1], ["a"])
    for scores in ([0, np.nan], [[1, 0], [0, 1]]):
        with pytest.raises(ValueError, match="one finite number per row"):
            family_recall_score([0, 1], scores)
    with pytest.raises(ValueError, match="false_alarm_rate"):
        family_recall_score([0, 1], [0, 1], false_alarm_rate=1)


def test_point_adjusted_f1_credits_whole_segments():
    y_true = [0, 1, 1, 1, 0, 0, 1, 1, 0]
    scores = [0.5, 0.1, 0.9, 0.1, 0.5, 0.5, 0.2, 0.2, 0.5]
    assert point_adjusted_f1(y_true, scores)["adjusted_f1"] == pytest.approx(2 * 3 / (3 + 5))
    y_long_segments = np.tile(np.repeat([0, 1], [900, 100]), 20)
    metrics = point_adjusted_f1(y_long_segments, np.zeros(len(y_long_segments)))
    assert metrics["adjusted_f1"] == pytest.approx(0.2 / 1.1)
    assert metrics["random_adjusted_f1"] > 0.8
