"""Mini-batches, sample weights and model selection through river's interfaces."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from river import bandit, datasets, evaluate, metrics, model_selection, preprocessing, utils
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB

from sklearn_cl import AlarmClassifier, BufferedForestClassifier, ECBRSClassifier
from sklearn_cl.anomaly import OmniAnomaly, PCAReconstruction
from sklearn_cl.compat import to_river
from sklearn_cl.datasets import make_flow_stream
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

FLOWS = make_flow_stream(300, n_families=3, attack_share=0.3, random_state=0)
X_NUMERIC = FLOWS.X.select_dtypes("number").replace([np.inf, np.nan], 0)
LABELS = pd.Series(np.where(FLOWS.y, "attack", "benign"))
LIBRARIES = [(pd.DataFrame, pd.Series), (pl.from_pandas, pl.from_pandas), (pa.table, pa.array)]


def make_learner(**params):
    return ECBRSClassifier(batch_size=64, random_state=0, **params)


def make_encoded_pipeline(*steps):
    return make_stream_pipeline(FlowEncoder(), *steps)


@pytest.mark.parametrize(("to_frame", "to_series"), LIBRARIES, ids=["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize(
    ("estimator", "X"),
    [
        (make_learner(), X_NUMERIC),
        (make_encoded_pipeline(AlarmClassifier(make_learner(), 0.5)), FLOWS.X),
    ],
    ids=["numbers", "raw fields and a threshold"],
)
def test_batch_methods_match_single_row_methods(estimator, X, to_frame, to_series):
    single_row_model, batch_model, rows = (
        to_river(estimator),
        to_river(estimator),
        X.to_dict("records"),
    )
    weights = 1.0 + np.arange(len(X)) % 3
    for x, y, family, w in zip(rows, LABELS, FLOWS.family, weights, strict=True):
        single_row_model.learn_one(x, y, family, w=w)
    for batch in (slice(10), slice(10, 150), slice(150, None)):
        reversed_columns = to_frame(X[batch].iloc[:, ::-1].reset_index(drop=True))
        batch_model.learn_many(
            reversed_columns, to_series(LABELS[batch]), FLOWS.family[batch], w=weights[batch]
        )
    query = to_frame(X[:30])
    probabilities = batch_model.predict_proba_many(query)
    assert type(probabilities) is type(query)
    expected = [single_row_model.predict_proba_one(x)["attack"] for x in rows[:30]]
    assert_allclose(probabilities["attack"], expected, atol=1e-5)
    assert list(np.asarray(batch_model.predict_many(query))) == [
        single_row_model.predict_one(x) for x in rows[:30]
    ]


def test_predict_many_preserves_index_before_and_after_fit():
    model, query = to_river(make_learner()), X_NUMERIC[7:9]
    assert model.predict_proba_many(query).shape == (2, 0)
    assert model.predict_many(query).to_dict() == {7: None, 8: None}
    model.learn_many(X_NUMERIC[:4], [True, False, False, False])
    assert model.predict_proba_many(query).loc[8].to_dict() == {True: 0.25, False: 0.75}
    assert model.predict_many(query).to_dict() == {7: False, 8: False}
    model.learn_many(X_NUMERIC[:0], [])
    model.flush()
    assert model.predict_proba_many(query).index.tolist() == [7, 8]
    assert model.predict_proba_many(query[:0]).shape == (0, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X_NUMERIC.assign(duration=[0] * 299 + [np.nan])}, "finite numbers only"),
        ({"X": X_NUMERIC.assign(duration=pd.Timestamp(0))}, "cannot be encoded"),
        ({"X": X_NUMERIC.to_numpy()}, "must be a data frame"),
        ({"y": ["benign"] * 299 + [None]}, "Pass a label"),
        ({"y": ["benign"] * 299 + [1]}, "string and number"),
        ({"y": LABELS[1:]}, "one value for each row"),
        ({"w": [1] * 299 + [-1]}, "Negative"),
        ({"family": np.linspace(0, 1, 300)}, "a weight as w="),
    ],
)
def test_learn_many_rejects_whole_frame_with_invalid_row(change, message):
    model = to_river(make_learner())
    model.learn_many(X_NUMERIC[:70], LABELS[:70])
    with pytest.raises(ValueError, match=message):
        model.learn_many(**{"X": X_NUMERIC, "y": LABELS} | change)
    model.flush()
    assert model.estimator_.n_samples_seen_ == 70


@pytest.mark.parametrize(
    "detector",
    [PCAReconstruction(), OmniAnomaly(window=5, n_epochs=1, steps_per_epoch=2, batch_size=32)],
)
def test_detector_batch_methods_match_single_row_methods(detector):
    single_row_model = to_river(make_encoded_pipeline(detector))
    batch_model, rows = single_row_model.clone(include_attributes=True), FLOWS.X.to_dict("records")
    for x in rows[:140]:
        single_row_model.learn_one(x)
    batch_model.learn_many(FLOWS.X[:140])
    scores = batch_model.score_many(FLOWS.X[140:150])
    assert scores[140] == pytest.approx(single_row_model.score_one(rows[140]), rel=1e-4)
    assert scores.nunique() == 10


@pytest.mark.parametrize(
    "estimator",
    [
        make_learner(),
        make_encoded_pipeline(BufferedForestClassifier(n_estimators=10, random_state=0)),
    ],
    ids=["network", "forest"],
)
@pytest.mark.parametrize("weighted_label", [False, True])
def test_progressive_val_score_applies_sample_weights(estimator, weighted_label):
    model = preprocessing.StandardScaler() | to_river(estimator)
    stream = (({"a": 1}, y, {"w": 9 if y == weighted_label else 1}) for y in [False, True] * 600)
    evaluate.progressive_val_score(stream, model, metrics.Accuracy())
    assert model.predict_proba_one({"a": 1})[weighted_label] > 0.75


def test_weights_are_forwarded_or_rejected_for_third_party_estimator():
    model = to_river(GaussianNB(), classes=[0, 1])
    model.learn_many(pd.DataFrame({"a": [0, 1]}), [0, 1], w=[3, 1])
    model.flush()
    assert model.estimator_.class_prior_.tolist() == [0.75, 0.25]

    class Unweighted(LinearDiscriminantAnalysis):
        def partial_fit(self, X, y):
            return self.fit(X, y)

    with pytest.raises(ValueError, match="Unweighted takes no sample_weight"):
        to_river(Unweighted()).learn_one({"a": 1}, 0, w=2)


@pytest.mark.parametrize(
    ("estimator", "grid", "name"),
    [
        (make_learner(), {"gamma": [0.1, 0.6]}, "gamma"),
        (make_encoded_pipeline(make_learner()), {"gamma": [0.1, 0.6]}, "ecbrsclassifier__gamma"),
        (
            make_encoded_pipeline(make_learner()),
            {"ecbrsclassifier": {"gamma": [0.1, 0.6]}},
            "ecbrsclassifier__gamma",
        ),
        (
            make_encoded_pipeline(make_learner()),
            {"ecbrsclassifier__gamma": [0.1, 0.6]},
            "ecbrsclassifier__gamma",
        ),
        (AlarmClassifier(make_learner()), {"gamma": [0.1, 0.6]}, "estimator__gamma"),
    ],
)
def test_expand_param_grid_sets_wrapped_estimator_params(estimator, grid, name):
    model, original_value = to_river(estimator), estimator.get_params()[name]
    model.learn_many(X_NUMERIC[:70], LABELS[:70])
    models = utils.expand_param_grid(model, {"estimator": grid})
    assert [m.estimator_.get_params()[name] for m in models] == [0.1, 0.6]
    assert models[0].predict_proba_one({"duration": 1}) == {}
    assert estimator.get_params()[name] == original_value


def test_expand_param_grid_supports_river_pipeline_and_rejects_unknown_params():
    model = preprocessing.StandardScaler() | to_river(make_learner())
    grid = {"buffer_size": [10, 20], "class_weight": [{True: 5}]}
    models = utils.expand_param_grid(model, {"RiverClassifier": {"estimator": grid}})
    assert [m["RiverClassifier"].estimator_.buffer_size for m in models] == [10, 20]
    assert models[0]["RiverClassifier"].estimator_.class_weight == {True: 5}
    with pytest.raises(ValueError, match="Invalid parameter 'gama'"):
        utils.expand_param_grid(to_river(make_learner()), {"estimator": {"gama": [0.1]}})


@pytest.mark.parametrize(
    "select",
    [
        lambda models, metric: model_selection.SuccessiveHalvingClassifier(models, metric, 1000),
        lambda models, metric: model_selection.BanditClassifier(
            models, metric, bandit.EpsilonGreedy(0.2, burn_in=300, seed=0)
        ),
    ],
    ids=["halving", "bandit"],
)
def test_river_model_selection_selects_effective_learning_rate(select):
    model = to_river(ECBRSClassifier(batch_size=32, random_state=0))
    models = utils.expand_param_grid(model, {"estimator": {"learning_rate": [1e-9, 5e-3]}})
    selector = select(models, metrics.Accuracy())
    evaluate.progressive_val_score(datasets.Phishing(), selector, metrics.Accuracy())
    assert selector.best_model.estimator.learning_rate == 5e-3
