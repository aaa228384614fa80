import numpy as np
import torch
from torch.nn.functional import cosine_similarity, cross_entropy

from sklearn_cl import GSSClassifier
from sklearn_cl.learners.neural._gss import MIN_SCORE, GradientScorePolicy


def test_gss_score_is_one_plus_max_cosine_with_stored_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(14, 3)).astype(np.float32), np.array([0] * 6 + [0, 1] * 4)
    model = GSSClassifier(hidden_layer_sizes=(5,), n_references=6, random_state=0)
    network = model.partial_fit(X[:6], y[:6]).partial_fit(X[6:], y[6:]).network_
    gradients = [
        network.backward(cross_entropy(network.module(row[None]), label[None])).clone()
        for row, label in zip(*model.as_rows(X, y), strict=True)
    ]
    expected = [
        1 + max(cosine_similarity(gradient, stored, dim=0) for stored in gradients[:6])
        for gradient in gradients[6:]
    ]
    scores = model.buffer_.policy.scores_
    np.testing.assert_allclose(scores[6:], torch.stack(expected).clamp(min=MIN_SCORE), atol=1e-5)
    assert min(scores) < 1 < max(scores)


def test_replacement_probabilities_match_paper():
    stored, score, n_trials = np.array([0.2, 0.8, 2.0]), 0.5, 6000
    policy, slots = GradientScorePolicy().start(3, random_state=0), []
    policy.set_incoming_scores(stored.tolist())
    policy.place([0, 0, 0])
    for _ in range(n_trials):
        policy.scores_ = stored.tolist()
        policy.set_incoming_scores([1.0, score, 1.7])
        similar, slot, more_similar = policy.place([0, 0, 0])
        assert similar == more_similar == -1
        assert slot == -1 or policy.scores_[slot] == score
        slots.append(slot)
    expected = stored / stored.sum() * stored / (stored + score)
    np.testing.assert_allclose(np.bincount(np.add(slots, 1))[1:] / n_trials, expected, atol=0.02)


def test_remove_keeps_scores_aligned_with_slots():
    policy = GradientScorePolicy().start(3, random_state=0)
    policy.set_incoming_scores([0.1, 0.2, 0.3, 1.5])
    policy.place([0, 1, 0, 0])
    policy.remove(1)
    policy.set_incoming_scores([1.9])
    assert policy.place([0]).tolist() == [2]
    assert policy.scores_ == [0.1, 0.3, 1.9]


def test_rare_attack_enters_buffer_full_of_benign_rows():
    X = np.random.default_rng(0).normal(size=(2048, 4))
    y = (np.arange(2048) % 50 == 0) & (np.arange(2048) > 1000)
    model = GSSClassifier(buffer_size=100, random_state=0).fit(X + 4 * y[:, None], y)
    assert model.buffer_.y.sum() >= 5  # a uniform sample would hold one
