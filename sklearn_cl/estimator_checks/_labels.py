"""Checks of the handling of labels, families and sample weights."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from ..exceptions import SkippedInputWarning
from ._support import assert_rejected, assert_same_model, clone_with_params, make_rows


def check_label_dtypes(learner: Any) -> None:
    X, y = make_rows(300)
    expected = clone(learner).fit(X, y).predict_proba(X)
    for names in (
        np.array([0, 1], "int32"),
        np.array([False, True]),
        np.array(["benign", "worm"]),
    ):
        model = clone(learner).fit(X.tolist(), names[y])
        np.testing.assert_array_equal(model.classes_, np.sort(names), strict=True)
        np.testing.assert_array_equal(model.predict_proba(X), expected)
        assert model.benign_label_ == names[0]
        assert model.score(X, names[y]) > 0.95
    labels = np.array(["normal", "attack"])[y]  # the benign label sorts last
    assert learner.fit(X, labels).score(X, labels) > 0.95
    scores = learner.attack_scores(X)
    np.testing.assert_array_equal(
        scores, learner.set_params(calibrate=False).predict_proba(X)[:, 0]
    )


def check_unlabeled_and_zero_weight_rows_skipped(learner: Any) -> None:
    X, y = make_rows(400)
    is_skipped = np.arange(400) % 4 == 0
    expected = clone(learner).fit(X[~is_skipped], y[~is_skipped])
    if not getattr(learner, "learns_unlabelled", False):
        with warnings.catch_warnings(action="ignore", category=SkippedInputWarning):
            assert_same_model(clone(learner).fit(X, np.where(is_skipped, -1, y)), expected)
    learner.fit(X, y ^ is_skipped, sample_weight=~is_skipped)
    np.testing.assert_allclose(learner.predict_proba(X), expected.predict_proba(X), atol=1e-6)


def check_weights_shift_probabilities(learner: Any) -> None:
    X, y = np.random.default_rng(0).integers(2, size=(2000, 5)), np.arange(2000) % 2
    for weighted_label in (0, 1):
        learner.fit(X, y, sample_weight=np.where(y == weighted_label, 20, 1))
        assert learner.predict_proba(X)[:, weighted_label].mean() > 0.7
        class_weighted = clone_with_params(learner, class_weight={weighted_label: 20}).fit(X, y)
        assert_same_model(class_weighted, learner)


def check_new_class_added_mid_stream(learner: Any) -> None:
    X, y = make_rows(1800, 3)
    labels = np.array([5, 6, 1])[y]  # the new label sorts first
    early_indices, late_indices = np.flatnonzero(y[:600] < 2), np.arange(600, 1800)
    learner.partial_fit(X[early_indices], labels[early_indices])
    learner.partial_fit(X[late_indices[y[late_indices] == 2][:1]], [1])
    np.testing.assert_array_equal(learner.classes_, [1, 5, 6])
    np.testing.assert_allclose(learner.predict_proba(X).sum(axis=1), 1)
    assert roc_auc_score(y[early_indices], learner.predict_proba(X[early_indices])[:, 2]) > 0.95
    assert learner.partial_fit(X[late_indices], labels[late_indices]).score(X, labels) > 0.95


def check_single_class_batch_learned(learner: Any) -> None:
    X, y = make_rows(900, 3)
    learner.partial_fit(X[y < 2][:200], y[y < 2][:200], classes=[0, 1, 2])
    assert learner.predict_proba(X).shape == (900, 3)
    initial_probability = learner.predict_proba(X[y == 2])[:, 2].mean()
    learner.partial_fit(X[y == 2], y[y == 2])
    assert learner.predict_proba(X[y == 2])[:, 2].mean() > initial_probability + 0.1


def check_benign_only_first_call(learner: Any) -> None:
    X, y = make_rows(2000)
    labels = np.array(["benign", "attack"])[y]
    learner.partial_fit(X[y == 0], labels[y == 0])
    np.testing.assert_array_equal(learner.predict_proba(X), np.ones((2000, 1)))
    assert learner.partial_fit(X, labels).score(X, labels) > 0.95


def check_benign_label_inference(learner: Any) -> None:
    X, _ = make_rows(30)
    for y, benign_label, expected in [
        ([1] * 20 + [0] * 10, "auto", 0),
        (["dos"] * 20 + ["BENIGN"] * 10, "auto", "BENIGN"),
        (["dos"] * 10 + ["ok"] * 20, "auto", "ok"),
        (["dos"] * 30, "auto", None),
        ([0] * 20 + [7] * 10, 7, 7),
    ]:
        assert (
            clone_with_params(learner, benign_label=benign_label).fit(X, y).benign_label_
            == expected
        )


def check_buffer_counts_by_family(learner: Any) -> None:
    if not hasattr(learner, "buffer_contents"):
        return
    X, _ = make_rows(6)
    y, family = [0, 0, 1, 1, 1, 1], ["web", "mail", "dos", None, np.nan, "web"]
    seen_counts = learner.fit(X, y, family=family).buffer_contents().set_index("family")["seen"]
    assert seen_counts.to_dict() == {"benign": 2, "dos": 1, "1": 2, "web": 1}
    assert "dos" not in set(learner.forget("dos").buffer_contents()["family"])
    learner.partial_fit(X, y, family=family)


def check_class_symmetry_without_benign_label(learner: Any) -> None:
    if getattr(learner, "learns_unlabelled", False):  # it treats unlabelled rows as benign
        assert_rejected(
            lambda: clone_with_params(learner, benign_label=None).fit(*make_rows(30)), "benign"
        )
        return
    X, y = make_rows(300, 4)
    learner = clone_with_params(learner, buffer_size=40)
    model = clone(learner).fit(X, y)
    assert model.benign_label_ is None
    explicit = clone_with_params(learner, benign_label=None).fit(X, y)
    assert_same_model(model, explicit)
    assert_rejected(lambda: explicit.attack_scores(X), "benign_label=None")
    # The labels keep their order, and the label 0 moves to another class.
    shifted = clone_with_params(learner, benign_label=None).fit(X, y - 2)
    if getattr(learner, "backbone", None) is None:  # a backbone's outputs depend on the labels
        np.testing.assert_array_equal(shifted.predict_proba(X), model.predict_proba(X))
    if hasattr(model, "buffer_contents"):
        assert set(model.buffer_contents()["family"]) == {"0", "1", "2", "3"}


def check_declared_minus_one_is_class(learner: Any) -> None:
    if getattr(learner, "learns_unlabelled", False):
        return
    X, y = make_rows(900, 3)
    y -= 1
    with warnings.catch_warnings(action="error", category=SkippedInputWarning):
        learner.partial_fit(X[:300], y[:300], classes=[-1, 0, 1]).partial_fit(X[300:], y[300:])
    assert learner.n_samples_seen_ == 900
    assert learner.score(X, y) > 0.95


def check_skipped_rows_warn_once(learner: Any) -> None:
    X, y = make_rows(60)
    y[:7] = -1
    with warnings.catch_warnings(record=True, action="always") as caught:
        clone(learner).fit(X, y, family=np.where(y == -1, "unlabelled", ""))
        learner.partial_fit(X, y).partial_fit(X[:1], y[:1]).partial_fit(X, y)
    messages = [str(item.message) for item in caught if item.category is SkippedInputWarning]
    assert len(messages) == (0 if getattr(learner, "learns_unlabelled", False) else 1)
    assert all("7 of 60 rows" in message and "classes=" in message for message in messages)


def check_buffer_samples_preserve_labels(learner: Any) -> None:
    if not hasattr(learner, "get_buffer_samples"):
        return
    X, _ = make_rows(6)
    X[:, 0] = np.arange(6)
    y, family = np.array([1, 0, 1, 0, 1, 0]), np.array(["dos", None, "scan", None, None, None])
    weights = np.arange(1.0, 7.0)
    learner = clone_with_params(learner, class_weight=None).fit(
        X, y, family=family, sample_weight=weights
    )
    samples = learner.get_buffer_samples()
    indices = samples.X[:, 0].astype(int)
    assert len(indices) == learner.buffer_contents()["stored"].sum()
    np.testing.assert_array_equal(samples.y, y[indices])
    np.testing.assert_array_equal(samples.family, family[indices])
    np.testing.assert_array_equal(samples.sample_weight, weights[indices])
