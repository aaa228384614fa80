"""Detection of attacks that are labelled benign, and their effect on a model."""

import numpy as np
import pytest

import sklearn_cl
from sklearn_cl import AlarmClassifier, BufferedForestClassifier
from sklearn_cl._calibration.label_noise import find_mislabeled_attacks
from sklearn_cl.datasets import read_flows
from sklearn_cl.learners import SemiSupervisedClassifier
from sklearn_cl.preprocessing import FlowEncoder

SCAN, WEB = [40, 1, 0], [900, 9000, 20]


def make_cluster(center, n_rows, seed=0):
    noise = np.random.default_rng(seed).lognormal(0, 0.2, (n_rows, 3))
    return (center * noise).astype(np.float32)


def detect_mislabeled_rows(benign_rows, attacks=None):
    """Return which `benign_rows` are flagged in a dataset with web traffic and a scan."""
    attacks = make_cluster(SCAN, 500) if attacks is None else attacks
    X = np.concatenate([attacks, make_cluster(WEB, 1000), benign_rows])
    is_flagged = find_mislabeled_attacks(X, np.arange(len(X)) >= len(attacks)).confirmed
    assert not is_flagged[: -len(benign_rows)].any()
    return is_flagged[-len(benign_rows) :]


def test_find_mislabeled_attacks_flags_benign_labels_inside_attack_cluster():
    assert detect_mislabeled_rows(make_cluster(SCAN, 8, seed=1)).all()
    assert detect_mislabeled_rows(np.float32([SCAN] * 5), attacks=np.float32([SCAN] * 500)).all()


@pytest.mark.parametrize(
    "rows",
    [make_cluster(SCAN, 300, seed=1), make_cluster([40, 1, 3], 5), np.float32([[0, 0, 5000]])],
    ids=["large_group", "nearby_cluster", "outlier"],
)
def test_find_mislabeled_attacks_accepts_large_groups_and_outliers(rows):
    assert not detect_mislabeled_rows(rows).any()


def test_find_mislabeled_attacks_rarely_flags_overlapping_classes():
    is_benign = np.arange(8000) % 2 == 0
    X = np.random.default_rng(0).normal(size=(8000, 2)) + 2.5 * ~is_benign[:, None]
    is_flagged = find_mislabeled_attacks(X.astype(np.float32), is_benign).confirmed
    assert is_flagged.sum() <= 2  # half of 0.1%


def test_alarm_classifier_learns_recurring_benign_rows_inside_attack_cluster():
    model = AlarmClassifier(BufferedForestClassifier(n_estimators=8, random_state=0))
    X = np.concatenate([make_cluster(WEB, 1000), np.float32([SCAN] * 50)])
    for _ in range(2):
        model.partial_fit(X, np.arange(1050) >= 1000)
    skipped_counts = []
    for seed in range(30):
        model.partial_fit(np.r_[make_cluster(WEB, 20, seed), [SCAN]], np.zeros(21, dtype=bool))
        skipped_counts.append(model.n_samples_seen_ - model.estimator_.n_samples_seen_)
    assert skipped_counts[0] == 1
    assert skipped_counts[-1] == skipped_counts[-10]
    assert not len(model.forget("True").window_.attacks)


def test_alarm_classifier_learns_new_service_despite_label_errors():
    model = AlarmClassifier(BufferedForestClassifier(n_estimators=8, random_state=0))
    X, y = np.r_[make_cluster(WEB, 700), make_cluster(SCAN, 300)], np.arange(1000) >= 700
    model.partial_fit(X, y).partial_fit(X, y)
    service = make_cluster([40, 4000, 0], 20)
    assert model.predict(service).all()
    model.partial_fit(np.r_[X, make_cluster(SCAN, 4, seed=1), service], np.r_[y, [False] * 24])
    assert model.n_samples_seen_ - model.estimator_.n_samples_seen_ == 4
    assert not model.predict(service).any()


def make_neural_alarm_classifier():
    return AlarmClassifier(sklearn_cl.ECBRSClassifier(random_state=0))


@pytest.mark.parametrize("name", ["nsl-kdd/KDDTrain+.txt.gz", "kddcup99"])
@pytest.mark.parametrize(
    "make_model", [make_neural_alarm_classifier, lambda: SemiSupervisedClassifier(random_state=0)]
)
def test_label_errors_have_bounded_effect_on_recall_and_false_alarms(make_model, name, data_dir):
    flows, rng = read_flows(data_dir / name), np.random.default_rng(0)
    flows = flows[rng.permutation(len(flows))[:20_000]]
    X, y = FlowEncoder().fit_transform(flows.X), flows.y
    noisy_labels = y.copy()
    noisy_labels[rng.permutation(6000 + np.flatnonzero(y[6000:8000]))[:12]] = 0

    def compute_rates(labels):
        model = (
            make_model().fit(X[:6000], labels[:6000]).partial_fit(X[6000:8000], labels[6000:8000])
        )
        alarm = model.attack_scores(X[8000:]) > model.threshold_
        return alarm[y[8000:] == 1].mean(), alarm[y[8000:] == 0].mean()

    (recall, false_alarm_rate), (clean_recall, clean_false_alarm_rate) = (
        compute_rates(noisy_labels),
        compute_rates(y),
    )
    assert recall > max(clean_recall - 0.03, 0.9)
    assert false_alarm_rate < clean_false_alarm_rate + 0.002
