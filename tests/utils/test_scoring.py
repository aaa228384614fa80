"""Attack scores of third-party models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from sklearn_cl import BufferedForestClassifier
from sklearn_cl._utils.scoring import compute_attack_scores

y = (np.arange(200) % 20 == 0).astype(int)
X = np.random.default_rng(0).normal(size=(200, 2)) + 20 * y[:, None]


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        LinearSVC(),
        IsolationForest(n_estimators=20, random_state=0),
        make_pipeline(StandardScaler(), IsolationForest(n_estimators=20, random_state=0)),
    ],
)
def test_attack_scores_rank_attacks_higher_for_any_model(model):
    scores = compute_attack_scores(model.fit(X, y), X)
    assert scores[y == 1].mean() > np.quantile(scores[y == 0], 0.9)


def test_attack_scores_use_benign_label_of_nested_estimator():
    forest = BufferedForestClassifier(n_estimators=3, benign_label="ok", random_state=0)
    search = GridSearchCV(make_pipeline(StandardScaler(), forest), {}, cv=2)
    search.fit(X, np.where(y, "bad", "ok"))
    assert_allclose(compute_attack_scores(search, X), search.predict_proba(X)[:, 0])


def test_attack_scores_reject_unknown_benign_label():
    with pytest.raises(ValueError, match="Cannot infer which"):
        compute_attack_scores(LogisticRegression().fit(X, np.where(y, "a", "b")), X)
