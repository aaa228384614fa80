"""Behavior that all anomaly detectors share."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_cl.anomaly import MOGAAL, REPEN, SOGAAL, DevNet, OmniAnomaly, PCAReconstruction
from sklearn_cl.compat import to_river
from sklearn_cl.datasets import make_flow_stream, read_flows
from sklearn_cl.exceptions import ContaminationWarning, DriftWarning, InsufficientDataWarning
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

NEURAL_DETECTORS = [REPEN, DevNet, SOGAAL, MOGAAL, OmniAnomaly]
DETECTORS = [*NEURAL_DETECTORS, PCAReconstruction]
parametrize_detectors = pytest.mark.parametrize("cls", DETECTORS)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn_cl.exceptions.InsufficientDataWarning")


def make_small_detector(cls, n_steps=2, **params):
    if cls is OmniAnomaly:
        params = {"window": 4, "hidden_size": 8, "n_flows": 1, **params}
    if cls is not PCAReconstruction:
        params = {"n_epochs": 1, "steps_per_epoch": n_steps, "batch_size": 64, **params}
    return cls(random_state=0, **params)


def make_blob(n_rows=300, center=50, seed=0):
    return np.random.default_rng(seed).normal(center, size=(n_rows, 4))


def get_expected_failed_checks(detector):
    checks = ["check_methods_sample_order_invariance", "check_methods_subset_invariance"]
    return dict.fromkeys(checks if isinstance(detector, OmniAnomaly) else [], "rows are a series")


@parametrize_with_checks(
    [make_small_detector(cls, n_steps=1) for cls in DETECTORS],
    expected_failed_checks=get_expected_failed_checks,
)
def test_detectors_pass_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("cls", "trained_on"),
    # PCA rotates its components toward any distant points in its training data.
    [(cls, "all") for cls in NEURAL_DETECTORS] + [(PCAReconstruction, "blob"), (SOGAAL, "blob")],
)
def test_score_samples_ranks_distant_points_lowest(cls, trained_on):
    X, outlier_indices = make_blob(500), [40, 130, 260, 390, 480]
    X[outlier_indices] += 30 * np.array(
        [[1, 1, 1, 1], [-1, 1, -1, 1], [1, -1, 0, 0], [0, 0, 1, -1], [-1] * 4]
    )
    model = (
        make_small_detector(cls, 60, learning_rate=0.02)
        if cls is OmniAnomaly
        else cls(random_state=0)
    )
    if cls is PCAReconstruction:  # in an isotropic blob, a single residual direction is arbitrary
        model.set_params(n_components=1)
    scores = model.fit(X if trained_on == "all" else make_blob(500)).score_samples(X)
    assert sorted(scores.argsort()[:5]) == outlier_indices


@parametrize_detectors
def test_set_threshold_changes_false_alarm_rate_without_training(cls):
    model, later = make_small_detector(cls).fit(make_blob(4000)), make_blob(4000, seed=1)
    scores = model.score_samples(later)
    for rate, threshold in [(0.1, "quantile"), (0.01, "quantile"), (0.005, "pot")]:
        model.set_threshold(rate, threshold=threshold)
        assert 0.5 * rate < np.mean(model.predict(later) == -1) < 1.7 * rate
    assert_array_equal(model.score_samples(later), scores)
    model.set_threshold(0.05, threshold="quantile", X=later + 1)
    assert np.sum(model.predict(later + 1) == -1) == 200


@pytest.mark.parametrize("method", ["quantile", "pot"])
def test_threshold_at_matches_set_threshold(method):
    model = PCAReconstruction(threshold=method).fit(make_blob(2000))
    before = pickle.dumps(model)
    predicted_threshold = model.threshold_at(0.002)
    assert pickle.dumps(model) == before
    assert predicted_threshold == model.set_threshold(0.002).threshold_


def test_set_threshold_with_invalid_arguments_keeps_state():
    model = PCAReconstruction().fit(make_blob())
    before = pickle.dumps(model)
    for invalid_params in [
        {"contamination": 2},
        {"threshold": "max"},
        {"contamination": 0.1, "X": [[1]]},
    ]:
        with pytest.raises(ValueError, match=r"parameter|features"):
            model.set_threshold(**invalid_params)
    assert pickle.dumps(model) == before


@parametrize_detectors
def test_seeded_detector_resumes_identically_from_pickle(cls):
    state = torch.get_rng_state()
    uninterrupted = (
        make_small_detector(cls).fit(make_blob()).partial_fit(make_blob(70, 60), np.zeros(70))
    )
    resumed = pickle.loads(pickle.dumps(make_small_detector(cls).partial_fit(make_blob())))
    before = resumed.score_samples(make_blob())
    after = resumed.partial_fit(make_blob(70, 60), np.zeros(70)).score_samples(make_blob())
    assert_array_equal(after, uninterrupted.score_samples(make_blob()))
    assert not np.allclose(after, before)
    assert resumed.n_samples_seen_ == 370
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("cls", [REPEN, MOGAAL, OmniAnomaly, PCAReconstruction])
def test_replay_adapts_to_shift_and_retains_earlier_distribution(cls):
    old, new = [50, 50, 5, 5], [5, 5, 50, 50]

    def compute_false_alarm_rates(model):
        return [
            np.mean(model.predict(make_blob(500, center, seed=9)) == -1) for center in (old, new)
        ]

    models = [make_small_detector(cls, 100, buffer_size=n, contamination=0.02) for n in (0, 1000)]
    for model in models:
        assert compute_false_alarm_rates(model.fit(make_blob(1000, old)))[1] > 0.9
        for seed in range(3):
            model.partial_fit(make_blob(700, new, seed), np.zeros(700))
    fine_tuned, replaying = map(compute_false_alarm_rates, models)
    assert fine_tuned[0] > 0.9
    assert max(replaying) < 0.12


def compute_alarm_rate(model, X):
    return np.mean(model.attack_scores(X) > model.threshold_)


@pytest.mark.filterwarnings("ignore::sklearn_cl.exceptions.ContaminationWarning")
@pytest.mark.parametrize("cls", [REPEN, OmniAnomaly, PCAReconstruction])
@pytest.mark.parametrize("n_attacks", [5, 60, 1500])
def test_partial_fit_excludes_unlabeled_attacks(cls, n_attacks):
    normal, attack = [50, 50, 5, 5], [5, 5, 50, 50]
    model = make_small_detector(cls, 20, buffer_size=1000, contamination=0.01, threshold="quantile")
    if cls is PCAReconstruction:  # or the attack may happen to lie among the noise directions kept
        model.set_params(n_components=1)
    model.fit(make_blob(1000, normal))
    for day in range(1, 9):
        rows = np.r_[make_blob(500, normal, day), make_blob(n_attacks, attack, day)]
        assert model.partial_fit(rows, np.full(len(rows), -1)).n_suspects_ >= n_attacks
    assert compute_alarm_rate(model, make_blob(300, attack, 9)) == 1
    assert compute_alarm_rate(model, make_blob(3000, normal, 9)) < 0.03
    assert model.n_samples_seen_ == 1000 + 8 * (500 + n_attacks)


def test_threshold_is_stable_when_normal_tail_is_excluded_with_attacks():
    def make_rows(n_rows, seed, offset=0.0):
        line, noise = np.random.default_rng(seed).normal(size=(2, n_rows, 1))
        return 100 + np.c_[9 * line, 9 * line + (noise / 9 + offset if offset else noise)]

    model = PCAReconstruction(n_components=1, buffer_size=2000).fit(make_rows(2000, 0))
    for day in range(1, 20):
        with pytest.warns(ContaminationWarning, match="were not learned"):
            model.partial_fit(np.r_[make_rows(2000, day), make_rows(500, -day % 99, offset=2.6)])
    assert 0.004 < compute_alarm_rate(model, make_rows(20_000, 20)) < 0.02


def test_partial_fit_on_clean_unlabeled_rows_does_not_warn(recwarn):
    model = PCAReconstruction().fit(make_blob(2000))
    assert sum(model.partial_fit(make_blob(1000, seed=day)).n_suspects_ for day in range(1, 9)) < 40
    assert not recwarn


def test_partial_fit_learns_persistent_shift_as_normal():
    model, new = (
        PCAReconstruction().fit(make_blob(500, [50, 50, 5, 5])),
        make_blob(900, [5, 5, 50, 50]),
    )
    with pytest.warns(ContaminationWarning, match="were not learned"):
        assert compute_alarm_rate(model.partial_fit(new), new) == 1
    with pytest.warns(DriftWarning, match="as the new normal"):
        assert compute_alarm_rate(model.partial_fit(new), new) < 0.05


def test_partial_fit_on_unlabeled_nsl_kdd_keeps_recall(data_dir):
    flows = read_flows(data_dir / "nsl-kdd/KDDTrain+.txt.gz")
    clean, day, later = flows[:6000], flows[6000:12_000], flows[12_000:18_000]
    model = make_stream_pipeline(FlowEncoder(), REPEN(contamination=0.001, random_state=0))
    attacks = later.X[later.y == 1]
    before = np.mean(model.fit(clean.X[clean.y == 0]).predict(attacks) == -1)
    with pytest.warns(ContaminationWarning, match="were not learned"):
        model.partial_fit(day.X)
    assert np.mean(model.predict(attacks) == -1) > 0.75 * before > 0.25


@pytest.mark.parametrize("cls", [REPEN, MOGAAL])
def test_partial_fit_works_when_saved_device_is_unavailable(cls):
    model = make_small_detector(cls).fit(make_blob())
    reference = pickle.loads(pickle.dumps(model))
    for network in model._get_networks().values():  # as if it had been trained there
        network.recipe["device"] = model.device = model.settings_["device"] = "xpu"
    model = pickle.loads(pickle.dumps(model))
    assert_array_equal(
        *(m.partial_fit(make_blob(seed=1)).attack_scores(make_blob()) for m in (model, reference))
    )
    with pytest.raises(ValueError, match="no device"):
        model.set_params(device="xla").partial_fit(make_blob())


def test_partial_fit_replays_known_anomalies(recwarn):
    X, y = make_blob(), np.arange(300) < 3
    X[y, 0] = 70
    model = make_small_detector(DevNet, 200, buffer_size=100, learning_rate=0.01).fit(X, y)
    for seed in range(5):
        model.partial_fit(make_blob(seed=seed))
    assert len(model.buffer_) == 100
    assert (model.score_samples(X[y]) < -4).all()
    assert not recwarn


@pytest.mark.parametrize("cls", [REPEN, DevNet])
def test_anomaly_labels_improve_auc_on_subtle_anomalies(cls):
    X = np.random.default_rng(0).normal(20, size=(2000, 30))
    X[:200, 0] += 4
    truth, y = np.arange(2000) < 200, np.arange(2000) < 10
    train = y | ~truth
    models = [
        make_small_detector(cls, 400, batch_size=128).fit(X[train], labels)
        for labels in (y[train], None)
    ]
    supervised_auc, unsupervised_auc = (
        roc_auc_score(truth, -model.score_samples(X)) for model in models
    )
    assert supervised_auc > max(0.85, unsupervised_auc + 0.1)


@parametrize_detectors
def test_fit_treats_only_label_one_as_anomaly(cls):
    X, y = make_blob(), np.resize([0, -1, 2, np.nan], 300)
    assert_array_equal(
        *(make_small_detector(cls).fit(X, labels).score_samples(X) for labels in (y, None))
    )
    y[:7] = 1
    model = make_small_detector(cls).fit(X, y)
    assert len(model.reference_scores_) == 293
    assert np.isfinite(model.partial_fit(X[:5], np.ones(5)).offset_)


def test_devnet_warns_without_labels():
    with pytest.warns(InsufficientDataWarning, match="no known anomalies"):
        make_small_detector(DevNet).fit(make_blob())


@parametrize_detectors
@pytest.mark.parametrize("X", [np.ones((50, 3)), np.eye(3), [[0, 3e38], [0, -3e38], [0, 1e-40]]])
def test_degenerate_rows_get_finite_scores(cls, X):
    model = make_small_detector(cls).fit(X).partial_fit(X[:1])
    extremes = np.outer([3e38, -3e38, 0], np.ones(model.n_features_in_))
    assert np.isfinite(model.decision_function(np.r_[X, extremes])).all()


@parametrize_detectors
def test_score_depends_on_column_that_was_constant_in_training(cls):
    X = np.c_[make_blob(), np.zeros(300)]
    model = make_small_detector(cls).fit(X)
    assert not np.allclose(model.score_samples(X), model.score_samples(X + np.eye(5)[4]))


@pytest.mark.parametrize("cls", [DevNet, SOGAAL, OmniAnomaly])
def test_divergence_raises_and_rolls_back(cls):
    with pytest.raises(ValueError, match="learning rate"):
        make_small_detector(cls, 20, learning_rate=1e38).fit(make_blob())
    model, reference = (
        make_small_detector(cls, 20).fit(make_blob()),
        make_small_detector(cls, 20).fit(make_blob()),
    )
    with pytest.raises(ValueError, match="learning rate"):
        model.set_params(learning_rate=1e38).partial_fit(make_blob(center=70))
    model.set_params(learning_rate=reference.learning_rate)
    assert_array_equal(
        *(m.partial_fit(make_blob()).decision_function(make_blob()) for m in (model, reference))
    )


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (make_blob(), ["attack"] * 300, "y must be numeric"),
        (make_blob(), [0, 1], "inconsistent"),
        (make_blob() * [1, np.nan, 1, 1], None, "FlowEncoder"),
        (make_blob(2), None, "at least 3"),
        (make_blob(), np.ones(300), "at least 3"),
    ],
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_invalid_input_raises_and_keeps_state(method, X, y, message):
    model = PCAReconstruction(buffer_size=0).fit(make_blob(seed=1))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(X, y)
    assert pickle.dumps(model) == before


def test_invalid_or_immutable_params_raise():
    with pytest.raises(ValueError, match="n_components changed"):
        make_small_detector(REPEN).fit(make_blob()).set_params(n_components=3).partial_fit(
            make_blob()
        )
    with pytest.raises(ValueError, match="no device"):
        make_small_detector(REPEN, device="xla").fit(make_blob())
    with pytest.raises(ValueError, match="hidden_layer_sizes must be positive"):
        make_small_detector(DevNet, hidden_layer_sizes=(8, 0)).fit(make_blob())


@pytest.mark.parametrize("cls", NEURAL_DETECTORS)
def test_staged_fit_matches_fit_with_fewer_epochs(cls):
    model, X = make_small_detector(cls, n_epochs=3), make_blob()
    stages = {epoch: model.score_samples(X) for epoch in model.staged_fit(X)}
    assert list(stages) == [1, 2, 3]
    assert_array_equal(stages[2], make_small_detector(cls, n_epochs=2).fit(X).score_samples(X))
    assert model.offset_ == make_small_detector(cls, n_epochs=3).fit(X).offset_
    next(model.staged_fit(X))
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert -1 in model.set_threshold(X=X).predict(X)


@parametrize_detectors
def test_river_adapter_scores_raw_flows_like_pipeline(cls):
    flows = make_flow_stream(256, random_state=0).X
    pipeline = make_stream_pipeline(FlowEncoder(), make_small_detector(cls))
    model, rows = to_river(pipeline), flows.to_dict("records")
    for row in rows[:-1]:
        model.learn_one(row)
    model.flush()
    expected = -model.estimator_.score_samples(flows)[-1]
    assert_allclose(model.score_one(rows[-1]), expected, rtol=1e-4)


def test_default_params_reach_minimum_auc_on_nsl_kdd(data_dir):
    train, test = (
        read_flows(data_dir / f"nsl-kdd/KDD{part}+.txt.gz") for part in ("Train", "Test")
    )
    rows = np.r_[np.flatnonzero(train.y == 1)[:430], np.flatnonzero(train.y == 0)[:19_600]]
    encoder = FlowEncoder().fit(train.X.iloc[rows])
    X, later = encoder.transform(train.X.iloc[rows]), encoder.transform(test.X)
    # The file's first 30 attacks are a poor draw: one output, as in the paper, gets 0.78.
    for cls, min_auc in [(REPEN, 0.93), (DevNet, 0.88), (SOGAAL, 0.85), (MOGAAL, 0.85)]:
        model = cls(random_state=0).fit(X, np.arange(len(X)) < 30 if cls is DevNet else None)
        assert roc_auc_score(test.y, -model.score_samples(later)) > min_auc, cls
