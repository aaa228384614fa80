"""Incremental learning, rollback and scoring in `StreamPipeline`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import clone, is_outlier_detector
from sklearn.compose import make_column_transformer
from sklearn.ensemble import IsolationForest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_cl import BufferedForestClassifier, ECBRSClassifier, EWCClassifier
from sklearn_cl.anomaly import REPEN
from sklearn_cl.datasets import make_flow_stream
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

FLOWS = make_flow_stream(1024, n_families=3, attack_share=0.3, random_state=0)
FIRST_CHUNK, SECOND_CHUNK = FLOWS[:512], FLOWS[512:]


def make_neural_pipeline(*transformers):
    return make_stream_pipeline(FlowEncoder(), *transformers, ECBRSClassifier(random_state=0))


def make_forest_pipeline():
    forest = BufferedForestClassifier(n_estimators=5, random_state=0)
    return make_stream_pipeline(FlowEncoder(), forest)


def test_partial_fit_on_two_chunks_matches_fit():
    model = make_neural_pipeline("passthrough")
    for flows in (FIRST_CHUNK, SECOND_CHUNK):
        model.partial_fit(flows.X, flows.y, classes=[0, 1], family=flows.family)
    unchunked = clone(model).fit(FLOWS.X, FLOWS.y, family=FLOWS.family)
    assert isinstance(model, Pipeline)
    assert_array_equal(model.predict_proba(FLOWS.X), unchunked.predict_proba(FLOWS.X))
    assert roc_auc_score(FLOWS.y, model.predict_proba(FLOWS.X)[:, 1]) > 0.75


@pytest.mark.parametrize("routing", [False, True])
def test_family_is_routed_in_grid_search_and_partial_fit(routing):
    search = GridSearchCV(
        make_neural_pipeline(),
        {"ecbrsclassifier__gamma": [0.1, 0.5]},
        cv=TimeSeriesSplit(2),
        error_score="raise",
    )
    with config_context(enable_metadata_routing=routing):
        model = search.fit(FIRST_CHUNK.X, FIRST_CHUNK.y, family=FIRST_CHUNK.family).best_estimator_
        model.partial_fit(SECOND_CHUNK.X, SECOND_CHUNK.y, family=SECOND_CHUNK.family)
    seen_counts = model[-1].buffer_contents().set_index("family")["seen"]
    assert seen_counts.to_dict() == dict(
        zip(*np.unique(FLOWS.family, return_counts=True), strict=True)
    )


def test_partial_fit_freezes_transformers_after_first_chunk():
    scaler = StandardScaler()
    model = (
        make_neural_pipeline(scaler)
        .partial_fit(FIRST_CHUNK.X, FIRST_CHUNK.y)
        .partial_fit(SECOND_CHUNK.X, SECOND_CHUNK.y)
    )
    assert np.max(scaler.n_samples_seen_) == 512
    assert model[-1].n_samples_seen_ == 1024


def test_partial_fit_keeps_prefitted_transformer():
    scaler = StandardScaler().fit([[0], [10]])
    make_stream_pipeline(scaler, GaussianNB()).partial_fit([[1], [2]], [0, 1], classes=[0, 1])
    assert scaler.mean_ == [5]


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize("invalid_argument", ["y", "family"])
def test_invalid_call_rolls_back_all_steps(method, fitted, invalid_argument):
    model = make_neural_pipeline(make_pipeline(StandardScaler()))
    if fitted:
        model.fit(FIRST_CHUNK.X, FIRST_CHUNK.y)
    reference, keywords = (
        pickle.loads(pickle.dumps(model)),
        {"y": SECOND_CHUNK.y, "family": SECOND_CHUNK.family},
    )
    X = SECOND_CHUNK.X if fitted and method == "partial_fit" else SECOND_CHUNK.X.iloc[:, 1:]
    with pytest.raises(ValueError, match="inconsistent numbers"):
        getattr(model, method)(X, **keywords | {invalid_argument: keywords[invalid_argument][:5]})
    if not fitted:
        with pytest.raises(NotFittedError):
            model[0].transform(X)
    scores = [
        estimator.partial_fit(FLOWS.X, FLOWS.y).predict_proba(FLOWS.X)
        for estimator in (model, reference)
    ]
    assert_array_equal(*scores)


def test_partial_fit_supports_detector_as_last_step():
    model = make_stream_pipeline(FlowEncoder(), REPEN(random_state=0))
    model.partial_fit(FIRST_CHUNK.X).partial_fit(SECOND_CHUNK.X)
    assert is_outlier_detector(model)
    assert model[-1].n_samples_seen_ == 1024
    assert set(model.predict(FLOWS.X)) == {-1, 1}


def test_end_task_delegates_to_last_step():
    def compute_scores(end_task):
        model = make_stream_pipeline(FlowEncoder(), EWCClassifier(task_size=None, random_state=0))
        end_task(model.partial_fit(FIRST_CHUNK.X, FIRST_CHUNK.y))
        return model.partial_fit(SECOND_CHUNK.X, SECOND_CHUNK.y).predict_proba(FLOWS.X)

    expected = compute_scores(lambda model: model.end_task())
    assert_array_equal(expected, compute_scores(lambda model: model[-1].end_task()))
    assert not np.array_equal(expected, compute_scores(lambda model: None))


def test_methods_exist_only_if_the_last_step_has_them():
    model = make_stream_pipeline(FlowEncoder(), LogisticRegression())
    assert not hasattr(model, "partial_fit")
    assert not hasattr(model, "end_task")


def test_partial_fit_ignores_empty_chunk():
    model = make_neural_pipeline()
    for flows in (FIRST_CHUNK[:0], FIRST_CHUNK, SECOND_CHUNK[:0]):
        model.partial_fit(flows.X, flows.y, classes=[0, 1], family=flows.family)
    assert model[-1].n_samples_seen_ == 512


@pytest.mark.parametrize(
    ("y", "family"), [([0, 1, -1], None), ([1, 1, -1], ["a", "a", "unlabelled"])]
)
def test_partial_fit_skips_unlabeled_rows(y, family):
    learner = make_neural_pipeline().partial_fit(FIRST_CHUNK.X[:3], y, family=family)[-1]
    assert learner.n_samples_seen_ == 2
    assert -1 not in learner.classes_


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_sample_weight_is_routed_to_last_step(method):
    weights = np.linspace(1, 2, 512, dtype=np.float32)
    model = getattr(make_neural_pipeline(), method)(
        FIRST_CHUNK.X, FIRST_CHUNK.y, sample_weight=weights
    )
    assert_array_equal(model[-1].buffer_.weights, weights)


def test_fit_rejects_positional_weights():
    with pytest.raises(ValueError, match="sample_weight="):
        make_forest_pipeline().fit(FIRST_CHUNK.X, FIRST_CHUNK.y, np.arange(512))


@pytest.mark.parametrize("pipeline_factory", [make_pipeline, make_stream_pipeline])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_sparse_and_dense_one_hot_columns_give_same_model(pipeline_factory, convert):
    X, scores = convert(FLOWS.X), []
    for threshold in (0, 1):
        one_hot = (OneHotEncoder(), ["protocol", "service"])
        columns = make_column_transformer(
            one_hot, ("passthrough", ["duration", "src_bytes"]), sparse_threshold=threshold
        )
        model = pipeline_factory(columns, BufferedForestClassifier(n_estimators=5, random_state=0))
        assert model.fit(X, FLOWS.y)[0].sparse_output_ == threshold
        if hasattr(model, "partial_fit"):
            model.partial_fit(X[:100], FLOWS.y[:100])
        scores.append(model.predict_proba(X[list(X.columns)[::-1]]))
    assert_array_equal(*scores)
    assert roc_auc_score(FLOWS.y, scores[1][:, 1]) > 0.9


def test_attack_scores_orientation_for_any_last_step():
    labels = np.where(FLOWS.y, "attack", "normal")  # so benign is the last column
    forest = make_forest_pipeline().set_params(bufferedforestclassifier__calibrate=False)
    for model in (forest, make_stream_pipeline(FlowEncoder(), GaussianNB())):
        model.fit(FLOWS.X, labels)
        assert_array_equal(model.attack_scores(FLOWS.X), model.predict_proba(FLOWS.X)[:, 0])
    model = make_stream_pipeline(FlowEncoder(), IsolationForest(n_estimators=3)).fit(FLOWS.X)
    assert_array_equal(model.attack_scores(FLOWS.X), -model.score_samples(FLOWS.X))


def test_row_predictor_matches_predict_proba():
    model = make_forest_pipeline().fit(FIRST_CHUNK.X, FIRST_CHUNK.y)
    scores = list(map(model.row_predictor(), SECOND_CHUNK.X.to_dict("records")))
    np.testing.assert_allclose(scores, model.predict_proba(SECOND_CHUNK.X))
    assert not hasattr(make_neural_pipeline(StandardScaler()), "row_predictor")
