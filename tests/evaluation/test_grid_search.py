"""How grid_search handles seeds, ties and statistical significance."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC
from sklearn.tree import ExtraTreeClassifier

from sklearn_cl import BufferedForestClassifier, ECBRSClassifier
from sklearn_cl.anomaly import PCAReconstruction
from sklearn_cl.buffers import ECBRS
from sklearn_cl.evaluation import FamilyRecallScorer, StreamSplit, grid_search
from sklearn_cl.evaluation._ranking import summarize_candidates
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder


def make_stream(attack_share, n_rows=2000, shift=1.5):
    rng = np.random.default_rng(0)
    y = (rng.random(n_rows) < attack_share).astype(int)
    return rng.normal(size=(n_rows, 4)) + shift * y[:, None], y


def test_grid_search_reports_mean_and_std_over_seeds():
    X, y = make_stream(0.3)
    grid, options = {"max_depth": [1, 6]}, {"scoring": "roc_auc", "cv": StreamSplit(2)}
    search = grid_search(ExtraTreeClassifier(random_state=7), grid, X, y, **options)
    trees = [ExtraTreeClassifier(max_depth=6, random_state=seed) for seed in (7, 8, 9)]
    by_seed = [cross_val_score(tree, X, y, **options).mean() for tree in trees]
    assert search.best_score_ == search.cv_results_["mean_test_score"][1]
    assert search.best_score_ == pytest.approx(np.mean(by_seed))
    assert search.summary_["seed_std"][1] == pytest.approx(np.std(by_seed, ddof=1))
    np.testing.assert_array_equal(search.predict(X), trees[0].fit(X, y).predict(X))


def test_grid_search_seeds_estimators_in_grid():
    X, y = make_stream(0.3, 400)
    model, grid = Pipeline([("learn", GaussianNB())]), {"learn": [ExtraTreesClassifier(2)]}
    first, second = (grid_search(model, grid, X, y, scoring="ap_attack") for _ in range(2))
    assert first.best_score_ == second.best_score_
    assert first.summary_["seed_std"][0] > 0


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (ECBRSClassifier(buffer_size=500), "gamma"),
        (
            BufferedForestClassifier(buffer_policy=ECBRS(), buffer_size=500, n_estimators=5),
            "buffer_policy__gamma",
        ),
    ],
)
def test_grid_search_warns_gamma_has_no_effect_with_rare_attacks(model, name):
    X, y = make_stream(0.01)
    with pytest.warns(
        UserWarning, match=r"2 settings tie .* gamma \(0.1, 0.9\) had no effect: .*floor"
    ):
        search = grid_search(model, {name: [0.1, 0.9]}, X, y, cv=StreamSplit(1), seeds=2)
    assert search.summary_["standing"].tolist() == ["tied for best"] * 2


def test_gamma_note_names_affected_buffer_size():
    X, y = make_stream(0.3)
    grid = {"gamma": [0.1, 0.9], "buffer_size": [50, 5000]}
    with pytest.warns(UserWarning, match="no effect"):
        search = grid_search(ECBRSClassifier(), grid, X, y, cv=StreamSplit(1), seeds=2)
    [note] = [note for note in search.notes_ if "no effect" in note]
    assert "at buffer_size=5000" in note
    assert "5,000 slots" in note


def test_gamma_note_distinguishes_buffer_change_from_no_effect():
    X, y = make_stream(0.3, shift=30)
    with pytest.warns(UserWarning, match="changed the buffer, but not the score"):
        grid_search(ECBRSClassifier(buffer_size=50), {"gamma": [0.2, 0.8]}, X, y, seeds=1)
    with pytest.warns(UserWarning, match="tie for best"):
        assert len(grid_search(SVC(), {"gamma": [0.01, 0.02]}, X, y, seeds=1).notes_) == 1


@pytest.mark.parametrize("scoring", [None, "balanced_accuracy", FamilyRecallScorer(0.02)])
def test_grid_search_fits_forest_blockwise_when_buffer_varies(scoring):
    X, y = make_stream(0.2, 8000, shift=0)
    is_early = np.arange(8000) < 1500
    X[:, 0] += 8 * y * np.where(is_early, 1, -1)
    model = make_stream_pipeline(FlowEncoder(), BufferedForestClassifier(n_estimators=5))
    family = np.where(y, np.where(is_early, "early", "late"), "benign")
    grid = {"bufferedforestclassifier__buffer_size": [0, 500]}
    search = grid_search(model, grid, X, y, family=family, scoring=scoring, cv=StreamSplit(1))
    assert search.summary_["standing"].to_dict() == {1: "best", 0: "worse"}
    assert type(search.estimator) is type(search.best_estimator_) is type(model)


def test_grid_search_scores_detector_outliers_as_attacks():
    X, y = make_stream(0.1, shift=30)
    assert (
        grid_search(PCAReconstruction(), {}, X, y, scoring="accuracy", seeds=1).best_score_ > 0.85
    )


def test_summarize_candidates_bounds_false_positives_and_detects_differences():
    rng, params = np.random.default_rng(0), [{"n": n} for n in range(8)]
    n_false_positives = 0
    for _ in range(100):
        scores = rng.normal(0.8, 0.01, size=(8, 3, 1))
        n_false_positives += "worse" in set(summarize_candidates(params, scores)["standing"])
        scores[0] -= 0.1
        assert summarize_candidates(params, scores)["standing"][0] == "worse"
    assert n_false_positives <= 8


def test_grid_search_with_single_run_reports_unknown_noise():
    X, y = make_stream(0.3)
    search = grid_search(
        GaussianNB(),
        {"priors": [None, [0.999, 0.001]]},
        X,
        y,
        scoring="accuracy",
        cv=StreamSplit(1),
    )
    assert search.summary_["standing"].tolist() == ["best", "lower, noise unknown"]
    assert "noise is unknown" in search.notes_[0]


@pytest.mark.parametrize("scoring", [FamilyRecallScorer(), {"families": FamilyRecallScorer()}])
@pytest.mark.parametrize("Search", [GridSearchCV, RandomizedSearchCV])
@pytest.mark.filterwarnings("ignore:The total space")
def test_search_with_error_score_raise_stops_if_family_is_not_routed(Search, scoring, monkeypatch):
    X, y = make_stream(0.3, 300)
    fits, fit = [], BufferedForestClassifier.start
    monkeypatch.setattr(BufferedForestClassifier, "start", lambda self: fits.append(fit(self)))
    model = BufferedForestClassifier(n_estimators=2, calibrate=False)  # or it also fits a clone
    search = Search(
        model, {"buffer_size": [0, 100]}, scoring=scoring, refit=False, error_score="raise"
    )
    with pytest.raises(ValueError, match=r"^The model was fitted with family="):
        search.fit(X, y, family=np.where(y, "scan", "benign"))
    assert len(fits) == 1


def test_search_with_default_error_score_warns_and_scores_nan_if_family_is_not_routed():
    X, y = make_stream(0.3, 300)
    model = BufferedForestClassifier(n_estimators=2, calibrate=False)
    search = GridSearchCV(model, {"buffer_size": [0, 100]}, scoring=FamilyRecallScorer(), cv=2)
    with (
        pytest.warns(UserWarning, match="test scores are non-finite"),
        pytest.warns(UserWarning, match="ValueError: The model was fitted with family="),
    ):
        search.fit(X, y, family=np.where(y, "scan", "benign"))
    assert np.isnan(search.cv_results_["mean_test_score"]).all()
    assert search.best_params_ == {"buffer_size": 0}


def test_stream_split_avoids_nan_scores_when_stream_starts_benign():
    X, y = make_stream(0.3)
    y[:1000] = 0
    model, scorer = BufferedForestClassifier(n_estimators=2), FamilyRecallScorer()
    search = GridSearchCV(model, {"buffer_size": [0, 100]}, cv=StreamSplit(), scoring=scorer)
    assert np.isfinite(search.fit(X, y).cv_results_["mean_test_score"]).all()
    assert search.n_splits_ == 2


def test_grid_search_passes_family_to_callable_scorer():
    def count_families(model, X, y, family=None):
        return len(set(family))

    X, y = make_stream(0.3, 400)
    family = np.where(y, "scan", "benign")
    assert (
        grid_search(GaussianNB(), {}, X, y, family=family, scoring=count_families).best_score_ == 2
    )


def test_grid_search_aggregates_train_scores_over_seeds():
    search = grid_search(
        ExtraTreeClassifier(max_depth=2), {}, *make_stream(0.3), return_train_score=True
    )
    by_split = [search.cv_results_[f"split{split_index}_train_score"] for split_index in range(3)]
    assert search.cv_results_["std_train_score"] == pytest.approx(np.std(by_split))


def test_grid_search_does_not_route_unrequested_family():
    class Unrouted(GaussianNB):
        def fit(self, X, y, family=None):
            return super().fit(X, y)

    X, y = make_stream(0.3, 400, shift=30)
    family = np.where(y, "scan", "benign")
    assert grid_search(Unrouted(), {}, X, y, family=family, scoring="accuracy").best_score_ == 1
