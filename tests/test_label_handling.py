"""Target leakage, streams without a benign label, the label -1, and stored samples."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder

from sklearn_cl import BufferedForestClassifier, ECBRSClassifier
from sklearn_cl._utils.scoring import compute_attack_scores
from sklearn_cl.compat import to_river
from sklearn_cl.estimator_checks._support import make_rows
from sklearn_cl.evaluation import grid_search, prequential
from sklearn_cl.exceptions import SkippedInputWarning
from sklearn_cl.learners import AlarmClassifier, BufferCollector, fit_from_buffer, merge_buffers
from sklearn_cl.pipeline import make_stream_pipeline


def make_forest(**params):
    return BufferedForestClassifier(n_estimators=8, random_state=0, **params)


def make_signed_rows(row_count=600):
    X, y = make_rows(row_count, 3)
    return X, y - 1


def make_flood_stream():
    """Return integer labels whose benign majority ends in a flood of the label 2."""
    y = np.repeat([0, 1, 2], [512, 128, 1024])
    return np.random.default_rng(0).normal(size=(len(y), 3)) + 6 * np.eye(3)[y], y


@pytest.mark.parametrize("interface", ["partial_fit", "alarm", "prequential", "river"])
def test_target_encoder_does_not_leak_the_first_chunk(interface):
    y = np.random.default_rng(0).integers(2, size=128)
    X = pd.DataFrame({"id": np.arange(128.0)})
    model = make_stream_pipeline(TargetEncoder(), make_forest(batch_size=128))
    if interface == "partial_fit":
        model.partial_fit(X, y)
    elif interface == "alarm":
        model = AlarmClassifier(model).fit(X, y).estimator_
    elif interface == "prequential":
        model = prequential(model, X, y).estimator
    else:
        adapter = to_river(model)
        adapter.learn_many(X, pd.Series(y))
        model = adapter.estimator_
    buffer = model[-1].buffer_
    assert abs(np.corrcoef(buffer.X[:, 0], buffer.y)[0, 1]) < 0.3


@pytest.mark.parametrize("has_families", [False, True])
def test_buffer_balances_digit_classes(has_families):
    X, y = load_digits(return_X_y=True)
    model = BufferCollector(buffer_size=100, random_state=0)
    benign_labels = []
    for rows in [*(y // 2 == task for task in range(5)), y >= 0]:
        model.partial_fit(X[rows], y[rows], family=y[rows].astype(str) if has_families else None)
        benign_labels.append(model.benign_label_)
    assert benign_labels == [0, None, None, None, None, None]
    contents = model.buffer_contents()
    assert contents["family"].tolist() == list("0123456789")
    assert contents["stored"].between(9, 11).all()


def test_class_incremental_digits_are_retained():
    X, y = load_digits(return_X_y=True)
    is_test = np.arange(len(y)) % 4 == 0
    accuracies = []
    for seed in range(3):
        model = ECBRSClassifier(buffer_size=100, random_state=seed)
        for task in range(5):
            rows = ~is_test & (y // 2 == task)
            model.partial_fit(X[rows], y[rows])
        accuracies.append(model.score(X[is_test], y[is_test]))
    assert np.mean(accuracies) > 0.87


def test_benign_label_change_is_independent_of_chunking():
    X, y = make_flood_stream()
    unchunked = ECBRSClassifier(buffer_size=60, random_state=0).fit(X, y)
    chunked = clone(unchunked)
    for rows in np.split(np.arange(len(y)), [128, 640, 1152]):
        chunked.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
    assert unchunked.benign_label_ is None
    assert_array_equal(unchunked.predict_proba(X), chunked.predict_proba(X))


def test_inferred_benign_label_matches_explicit_one():
    X, y = make_rows(900, 3)
    y[np.arange(900) % 2 == 0] = 0
    automatic = ECBRSClassifier(buffer_size=60, random_state=0)
    explicit = clone(automatic).set_params(benign_label=0)
    assert_array_equal(automatic.fit(X, y).predict_proba(X), explicit.fit(X, y).predict_proba(X))


@pytest.mark.parametrize("labels", [[0, 1, 2], ["a", "b", "c"]])
def test_attack_scores_without_a_benign_label_use_the_reference_label(labels):
    X, y = make_rows(300, 3)
    column = 0 if labels[0] == 0 else np.bincount(y).argmax()
    model = make_pipeline(StandardScaler(), make_forest()).fit(X, np.array(labels)[y])
    assert model[-1].benign_label_ is None
    assert_allclose(
        compute_attack_scores(model, X), 1 - model.predict_proba(X)[:, column], atol=1e-6
    )


def test_alarms_continue_when_a_flood_takes_the_majority():
    X, y = make_flood_stream()
    model = AlarmClassifier(make_forest(), false_alarm_rate=0.01).fit(X, y)
    assert (model.benign_label_, model.estimator_.benign_label_) == (0, None)
    assert model.score(X, y) > 0.95


def test_benign_label_none_raises_where_benign_label_is_required():
    X, y = make_rows(100)
    model = make_forest(benign_label=None)
    for call in [
        lambda: AlarmClassifier(model).fit(X, y),
        lambda: compute_attack_scores(make_pipeline(StandardScaler(), clone(model)).fit(X, y), X),
        lambda: prequential(model, X, y, scoring="family_recall"),
    ]:
        with pytest.raises(ValueError, match="needs a benign label, but benign_label=None"):
            call()


@pytest.mark.parametrize("label_budget", [1, 0.5])
def test_prequential_measures_accuracy_with_benign_label_none(label_budget):
    model = ECBRSClassifier(benign_label=None, random_state=0)
    result = prequential(model, *make_rows(600), label_budget=label_budget, track=True)
    assert result.metrics["accuracy"] > 0.95


def test_buffer_history_has_one_column_per_symmetric_class():
    X, y = make_rows(600, 3)
    order = np.argsort(y, kind="stable")
    result = prequential(make_forest(), X[order], np.array(["a", "b", "c"])[y[order]])
    assert sorted(result.buffer_history.columns) == ["a", "b", "c"]


def test_fit_from_buffer_takes_the_benign_label_from_the_stream():
    X, y = make_rows(900, 3)
    y[np.arange(900) % 2 == 0] = 0
    source = BufferCollector(buffer_size=60, buffer_policy="cbrs", random_state=0).fit(X, y)
    automatic = fit_from_buffer(make_forest(buffer_policy="cbrs", max_rows=40), source)
    explicit = fit_from_buffer(clone(automatic).set_params(benign_label=0), source)
    assert_array_equal(automatic.predict_proba(X), explicit.predict_proba(X))
    assert (automatic.partial_fit(X, y).benign_label, automatic.benign_label_) == ("auto", 0)


@pytest.mark.parametrize("dtype", [int, str])
@pytest.mark.parametrize(
    "model",
    [
        make_forest(),
        AlarmClassifier(make_forest(), false_alarm_rate=0.01),
        make_stream_pipeline(StandardScaler(), make_forest()),
    ],
)
def test_declared_minus_one_is_a_class_in_later_calls(model, dtype):
    X, y = make_signed_rows()
    y = y.astype(dtype)
    is_first = y != dtype(0)
    model = clone(model).partial_fit(X[is_first], y[is_first], classes=np.unique(y))
    assert model.partial_fit(X, y).score(X, y) > 0.95


def test_fit_learns_minus_one_with_benign_label_none():
    X, y = make_signed_rows()
    assert make_forest(benign_label=None).fit(X, y).score(X, y) > 0.95


def test_shards_keep_the_class_minus_one():
    X, y = make_signed_rows()
    X, y = X[np.argsort(y)], np.sort(y)
    shard = BufferCollector(random_state=0).partial_fit(X, y, classes=[-1, 0, 1])
    model = fit_from_buffer(make_forest(), merge_buffers([shard, shard], random_state=0))
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize("model", [make_forest(), GaussianNB()])
def test_prequential_and_river_learn_a_declared_minus_one(model):
    X, y = make_signed_rows()
    result = prequential(model, X, y, classes=[-1, 0, 1], track=True)
    assert result.metrics["accuracy"] > 0.95
    assert result.estimator.score(X, y) > 0.95
    adapter = to_river(model, classes=[-1, 0, 1])
    adapter.learn_one(dict(enumerate(X[0])), -1)
    assert adapter.predict_one(dict(enumerate(X[0]))) == -1


def run_river_loop(adapter, X, y):
    for row, label in zip(X, y.tolist(), strict=True):
        adapter.learn_one(dict(enumerate(row)), label)


def run_row_loop(model, X, y):
    for index in range(20):
        model.partial_fit(X[index : index + 1], y[index : index + 1])


@pytest.mark.parametrize(
    "run",
    [
        lambda X, y: make_forest().fit(X, y),
        lambda X, y: run_row_loop(make_forest(), X[np.argsort(y)], np.sort(y)),
        lambda X, y: AlarmClassifier(make_forest()).fit(X, y).partial_fit(X, y),
        lambda X, y: run_river_loop(to_river(make_forest()), X, y),
        lambda X, y: run_river_loop(to_river(GaussianNB(), classes=[0, 1]), X, y),
        lambda X, y: prequential(make_forest(), X, y, track=True),
        lambda X, y: grid_search(GaussianNB(), {"var_smoothing": [1e-9]}, X, y),
    ],
)
def test_skipped_rows_warn_once(run):
    with warnings.catch_warnings(record=True, action="always") as caught:
        run(*make_signed_rows(300))
    (warning,) = [item for item in caught if item.category is SkippedInputWarning]
    assert "If -1 is a class" in str(warning.message)
    assert warning.filename == __file__


def test_buffer_samples_are_copies_with_feature_names_and_labels():
    X = pd.DataFrame({"size": [9.0, 1.0, 8.0]})
    model = BufferCollector().fit(X, [1, 0, 1], family=["dos", None, "dos"])
    samples = model.get_buffer_samples()
    assert_array_equal(model.buffer_.y, [0, 1, 0])
    assert_array_equal(samples.y, [1, 0, 1])
    assert clone(model).fit(**samples).buffer_contents().equals(model.buffer_contents())
    samples.X.iloc[0, 0] = 0
    assert model.buffer_.X[0, 0] == 9


def test_get_buffer_samples_of_empty_buffer_is_empty():
    samples = BufferCollector(buffer_size=0).fit(*make_rows(10)).get_buffer_samples()
    assert (samples.X.shape, samples.y.shape) == ((0, 5), (0,))
