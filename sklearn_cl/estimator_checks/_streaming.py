"""Checks of incremental learning: chunking, determinism, pickling and bounded memory."""

import pickle
import random
import signal
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from .._utils.labels import IncrementalLabelEncoder
from ._support import assert_same_model, clone_with_params, flatten_state, make_rows


def check_fit_resets_state(learner: Any) -> None:
    X, y = make_rows(300)
    fitted = clone(learner).fit(*make_rows(200, 3, seed=1))
    assert_same_model(fitted.fit(X, y), clone(learner).partial_fit(X, y))
    assert fitted.n_samples_seen_ == 300


def check_chunking_invariance(learner: Any) -> None:
    if not hasattr(learner, "backbone"):
        return  # only networks guarantee this; a forest refits on a large call
    X, y = make_rows(7 * learner.batch_size + 5, 3)
    y[: 2 * learner.batch_size] = 1  # so that the later labels are new to the chunked learners
    family = np.random.default_rng(0).choice(np.array(["a", "b", None]), len(y))
    unchunked = clone(learner).fit(X, y, family=family)
    split_indices = learner.batch_size * np.array([1, 3, 4])
    for classes in (None, [0, 1, 2]):
        chunked = clone(learner)
        for rows in np.split(np.arange(len(y)), split_indices):
            chunked.partial_fit(X[rows], y[rows], classes=classes, family=family[rows])
        assert_same_model(unchunked, chunked)


def check_random_state_isolation(learner: Any) -> None:
    def get_global_random_state() -> bytes:
        numpy_state = np.random.get_state()  # noqa: NPY002
        return pickle.dumps((random.getstate(), numpy_state, torch.get_rng_state().numpy()))

    X, y = make_rows(300, 3)
    initial_state = get_global_random_state()
    first = clone(learner).fit(X, y)
    pickle.loads(pickle.dumps(clone_with_params(learner, random_state=None).fit(X, y))).predict(X)
    assert get_global_random_state() == initial_state, "Global random state was changed."
    with torch.random.fork_rng(devices=[]):
        torch.rand(1)
        assert_same_model(first, clone(learner).fit(X, y))
    other, X_midpoints = clone_with_params(learner, random_state=1).fit(X, y), (X[:-1] + X[1:]) / 2
    assert not np.array_equal(first.predict_proba(X_midpoints), other.predict_proba(X_midpoints))


def check_unpickled_model_resumes_training(learner: Any) -> None:
    X, y = make_rows(900, 3)
    y[:600] %= 2
    learner.partial_fit(X[:300], y[:300]).end_task().partial_fit(X[300:350], y[300:350])
    reloaded = pickle.loads(pickle.dumps(learner))
    assert_same_model(learner, reloaded)
    assert_same_model(learner.partial_fit(X[350:], y[350:]), reloaded.partial_fit(X[350:], y[350:]))


def check_state_has_no_tensors(learner: Any) -> None:
    learner.fit(*make_rows(300)).end_task().partial_fit(*make_rows(300))
    device_bound_types = (torch.Tensor, torch.nn.Module, torch.optim.Optimizer)
    assert not [leaf for leaf in flatten_state(learner) if isinstance(leaf, device_bound_types)]


def check_state_size_bounded(learner: Any) -> None:
    learner = clone_with_params(
        learner, buffer_size=40, batch_size=16, max_rows=100, hidden_layer_sizes=(8,)
    )
    learner.partial_fit(*make_rows(4000, seed=60))  # until a network's history is full
    sizes = []
    for task in range(60):
        learner.partial_fit(*make_rows(32, seed=task)).end_task()
        sizes.append(len(pickle.dumps(learner)))
    assert max(sizes[30:]) < 1.1 * max(sizes[:30]), f"The saved size keeps growing: {sizes}"


def check_unscaled_features(learner: Any) -> None:
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1500)
    X = np.c_[rng.lognormal(20, 2, 1500), y ^ (rng.random(1500) < 0.05), rng.integers(2, size=1500)]
    X_original = X.copy()
    scores = learner.fit(X[:1000], y[:1000]).predict_proba(X[1000:])[:, 1]
    assert roc_auc_score(y[1000:], scores) > 0.9
    np.testing.assert_array_equal(X, X_original)


def check_single_row_partial_fit(learner: Any) -> None:
    X, y = make_rows(160)
    for row in range(60):
        learner.partial_fit(X[[row]], y[[row]])
    assert roc_auc_score(y[60:], learner.predict_proba(X[60:])[:, 1]) > 0.9


def check_row_predictor_matches_predict_proba(learner: Any) -> None:
    X, y = make_rows(300, 3)
    predict_row = learner.partial_fit(X, y, classes=[-1, 0, 1, 2]).row_predictor()
    row_probabilities = [predict_row(row) for row in X[:20].astype(np.float32)]
    np.testing.assert_allclose(row_probabilities, learner.predict_proba(X[:20]), atol=1e-5)


def check_interrupt_leaves_consistent_state(learner: Any) -> None:
    X, y = make_rows(1000)
    learner.partial_fit(X[:300], y[:300])
    count_rows = IncrementalLabelEncoder.count_rows

    def count_and_interrupt(*arguments: Any) -> np.ndarray:
        signal.raise_signal(signal.SIGINT)
        return count_rows(*arguments)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with patch.object(IncrementalLabelEncoder, "count_rows", count_and_interrupt):
            learner.partial_fit(X[300:], y[300:])
    except KeyboardInterrupt:
        pass
    else:
        raise AssertionError("partial_fit suppressed KeyboardInterrupt.")
    finally:
        signal.signal(signal.SIGINT, handler)
    # The state must equal that of a learner whose input ended at the same batch boundary.
    learned = slice(300, learner.n_samples_seen_)
    reference = clone(learner).partial_fit(X[:300], y[:300]).partial_fit(X[learned], y[learned])
    assert_same_model(learner.partial_fit(X, y), reference.partial_fit(X, y))
