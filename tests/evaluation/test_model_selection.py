import numpy as np
import pytest
from sklearn import clone, config_context
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.naive_bayes import GaussianNB

from sklearn_cl import ECBRSClassifier
from sklearn_cl.datasets import make_flow_stream
from sklearn_cl.evaluation import FamilyRecallScorer, StreamSplit, family_recall_score, grid_search
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder


@pytest.fixture(scope="module")
def flows():
    return make_flow_stream(8000, n_families=4, attack_share=0.2, random_state=0)


@pytest.fixture
def model():
    return make_stream_pipeline(FlowEncoder(), ECBRSClassifier(random_state=0))


def test_stream_split_trains_on_past_and_tests_holdout_and_next_period():
    splits = list(StreamSplit(n_splits=4, holdout=0.25).split(np.zeros((5000, 1))))
    assert len(splits) == 4
    for train_end, (train, test) in zip(range(1000, 5000, 1000), splits, strict=True):
        assert train.max() < train_end
        assert (np.diff(train) > 0).all()
        assert sorted([*train, *test]) == list(range(train_end + 1000))
        assert np.sum(test < train_end) / train_end == pytest.approx(0.25, abs=0.04)


def test_holdout_is_independent_of_labels_from_same_seed():
    y = np.random.default_rng(0).random(4000) < 0.1
    [(train, _)] = StreamSplit(1, random_state=0).split(y)
    assert y[train].mean() == pytest.approx(0.1, abs=0.02)


def test_parallel_grid_search_with_string_labels_prefers_replay():
    # The early family increases a feature. The later one decreases it, which causes forgetting.
    rng = np.random.default_rng(1)
    attack = np.where(np.arange(8000) < 1000, "up", "down")
    family = np.where(rng.random(8000) < 0.2, attack, "benign")
    X = rng.normal(20, 1, size=(8000, 3))
    X[:, 0] += np.select([family == "up", family == "down"], [4, -4])
    y, cv = np.where(family == "benign", "benign", "attack"), StreamSplit(1)

    model = make_stream_pipeline(FlowEncoder(), ECBRSClassifier(batch_size=32, random_state=0))
    grid = {"ecbrsclassifier__buffer_size": [0, 500]}
    search = grid_search(model, grid, X, y, family=family, cv=cv, seeds=1, n_jobs=2)
    assert type(search) is GridSearchCV
    score_without_buffer, score_with_buffer = search.cv_results_["mean_test_score"]
    assert score_with_buffer > score_without_buffer + 0.1
    assert len(search.best_estimator_[-1].buffer_contents()) == 3

    [(train, test)] = cv.split(X)
    fitted = clone(search.best_estimator_).fit(X[train], y[train], family=family[train])
    expected = family_recall_score(y[test], fitted.predict_proba(X[test])[:, 0], family[test])
    assert search.best_score_ == pytest.approx(expected, abs=0.005)


def test_family_recall_scorer_gets_family_from_routing_or_labels(flows):
    X, cv = np.log1p(flows.X.select_dtypes("number")), StreamSplit()
    scoring = {"families": FamilyRecallScorer(), "auc": "roc_auc"}
    with config_context(enable_metadata_routing=True):
        routed = cross_validate(
            GaussianNB(), X, flows.y, cv=cv, scoring=scoring, params={"family": flows.family}
        )
    train, test = list(cv.split(X))[-1]
    scores = GaussianNB().fit(X.iloc[train], flows.y[train]).predict_proba(X.iloc[test])[:, 1]
    expected = family_recall_score(flows.y[test], scores, flows.family[test])
    assert routed["test_families"][-1] == pytest.approx(expected)

    from_labels = cross_validate(GaussianNB(), X, flows.family, cv=cv, scoring=FamilyRecallScorer())
    fitted = GaussianNB().fit(X.iloc[train], flows.family[train])
    scores = fitted.predict_proba(X.iloc[test])[:, fitted.classes_ != "benign"].sum(axis=1)
    assert from_labels["test_score"][-1] == pytest.approx(
        family_recall_score(flows.family[test], scores)
    )


def test_family_recall_scorer_raises_without_family(flows, model):
    sample = flows[::20]
    model.fit(sample.X, sample.y, family=sample.family)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        FamilyRecallScorer()(model, sample.X, sample.y)


def test_grid_search_skips_splits_without_attacks():
    y = (np.arange(400) > 250) & (np.arange(400) % 2 == 0)
    X = np.random.default_rng(0).normal(size=(400, 1)) + 10 * y[:, None]
    search = grid_search(GaussianNB(), {}, X, y)
    assert (search.n_splits_, search.best_score_) == (2, 0.5)
    with pytest.raises(ValueError, match="No split"):
        grid_search(GaussianNB(), {}, X[:200], y[:200])


def test_grid_search_excludes_unlabeled_rows():
    y = np.tile([0, 1, -1], 200)
    X = np.random.default_rng(0).normal(size=(600, 1)) + 10 * np.abs(y)[:, None]
    search = grid_search(GaussianNB(), {}, X, y, scoring="accuracy")
    assert (search.best_score_, search.best_estimator_.class_count_.tolist()) == (1, [200, 200])
