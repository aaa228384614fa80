"""Objects from scikit-learn, skorch, torch and user code are restored exactly or fail to save."""

import collections
import functools
import random

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import compose, config_context, decomposition, linear_model, naive_bayes
from sklearn import feature_selection as selection
from sklearn import preprocessing as prep
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from skorch import NeuralNetClassifier
from skorch.callbacks import GradientNormClipping
from torch import nn

from sklearn_cl import ReplayClassifier, load, save
from sklearn_cl.buffers import BufferPolicy
from sklearn_cl.learners import MLP, BufferCollector
from sklearn_cl.persistence._container import read_container
from sklearn_cl.pipeline import make_stream_pipeline

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.random((300, 4)), columns=list("abcd"))
Y = (X["a"] > 0.5).to_numpy(int)
X_MISSING = X.mask(X < 0.1)
X_CATEGORICAL = pd.DataFrame(
    {"proto": RNG.choice(["tcp", "udp", None], 300), "port": RNG.choice(5, 300)}
)


def assert_no_private_keys(path):
    def iter_keys(node):
        if isinstance(node, list):
            if node[:1] == ["dict"]:
                yield from (key for key, _ in node[1] if isinstance(key, str))
            for child in node:
                yield from iter_keys(child)

    allowed_keys = {"_X", "_y", "_positions", "_extras"}
    assert {
        key for key in iter_keys(read_container(path).manifest["tree"]) if key.startswith("_")
    } <= allowed_keys


TRANSFORMERS = [
    (prep.StandardScaler().set_output(transform="pandas"), X),
    (prep.MinMaxScaler(clip=True), X),
    (prep.MaxAbsScaler(), X),
    (prep.RobustScaler(), X),
    (prep.QuantileTransformer(n_quantiles=9), X),
    (prep.Normalizer("l1"), X),
    (prep.Binarizer(threshold=0.5), X),
    (prep.FunctionTransformer(np.log1p, np.expm1), X),
    (prep.OneHotEncoder(sparse_output=False, drop="first", dtype=np.float32), X_CATEGORICAL),
    (prep.OrdinalEncoder(encoded_missing_value=-1), X_CATEGORICAL),
    (prep.OrdinalEncoder(encoded_missing_value=-1), X_MISSING.round(1).to_numpy()),
    (SimpleImputer(), X_MISSING.astype("float32")),
    (SimpleImputer(strategy="most_frequent"), X_CATEGORICAL),
    (SimpleImputer(strategy="constant", fill_value="-"), X_CATEGORICAL[["proto"]]),
    (decomposition.PCA(2, whiten=True), X),
    (decomposition.IncrementalPCA(2), X),
    (decomposition.TruncatedSVD(2), X),
    (selection.VarianceThreshold(0.08), X),
    (selection.SelectKBest(selection.chi2, k=2), X),
    (selection.SelectPercentile(percentile=50), X),
    (make_union(prep.StandardScaler(), decomposition.PCA(1)), X),
    (make_pipeline(SimpleImputer(), "passthrough", prep.StandardScaler()), X_MISSING),
    (compose.make_column_transformer((prep.StandardScaler(), slice(1, 3))), X.to_numpy()),
    (
        compose.make_column_transformer(
            (prep.OneHotEncoder(), compose.make_column_selector(dtype_exclude=np.number)),
            (SimpleImputer(), ["a", "b"]),
            remainder="passthrough",
        ),
        X_CATEGORICAL.join(X_MISSING),
    ),
]


@pytest.mark.parametrize(("transformer", "rows"), TRANSFORMERS, ids=lambda v: type(v).__name__)
def test_restored_transformer_gives_identical_output(transformer, rows, path):
    fitted = clone(transformer).fit(rows[:200], Y[:200])
    save(fitted, path)
    copy = load(path)
    expected, actual = fitted.transform(rows[200:]), copy.transform(rows[200:])
    assert type(actual) is type(expected)
    pd.testing.assert_frame_equal(pd.DataFrame(actual), pd.DataFrame(expected), check_exact=True)
    assert copy.get_params().keys() == fitted.get_params().keys()
    if hasattr(fitted, "get_feature_names_out") and not hasattr(fitted, "steps"):
        assert list(copy.get_feature_names_out()) == list(fitted.get_feature_names_out())
    assert_no_private_keys(path)


@pytest.mark.parametrize(
    "classifier",
    [
        linear_model.SGDClassifier(random_state=0),
        linear_model.Perceptron(),
        linear_model.LogisticRegression(),
        naive_bayes.GaussianNB(),
        naive_bayes.BernoulliNB(binarize=0.5),
        naive_bayes.MultinomialNB(),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
def test_restored_sklearn_classifier_continues_identically(classifier, path):
    model = clone(classifier).fit(X[:150], Y[:150])
    save(model, path)
    copy = load(path)
    if hasattr(model, "partial_fit"):
        for instance in (model, copy):
            instance.partial_fit(X[150:], Y[150:])
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    np.testing.assert_array_equal(getattr(copy, method)(X), getattr(model, method)(X))
    assert_no_private_keys(path)


def test_round_trip_preserves_metadata_requests(path):
    with config_context(enable_metadata_routing=True):
        save(BufferCollector().set_fit_request(family="kind"), path)
    assert load(path).get_metadata_routing().fit.requests["family"] == "kind"
    assert_no_private_keys(path)


class GatedModule(nn.Module):
    def __init__(self, n_features=4, n_outputs=2, activation=torch.tanh):
        super().__init__()
        self.activation = activation
        self.memory = nn.GRU(n_features, 6, batch_first=True)
        self.output = nn.Linear(6, n_outputs, bias=False)
        self.gate = nn.Parameter(torch.ones(6), requires_grad=False)
        self.register_buffer("shift", torch.rand(6), persistent=False)

    def forward(self, X):
        return self.output(
            self.activation(self.memory(X[:, None])[0][:, 0] * self.gate + self.shift)
        )


class KeepFirstPolicy(BufferPolicy):
    def choose_slot(self, family, chance):
        return None


def make_sequential_module():
    tied = nn.Linear(6, 6)
    return nn.Sequential(
        *(nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 2, 2), nn.BatchNorm1d(2), nn.Flatten()),
        *(tied, nn.Dropout(0.2), tied, nn.LayerNorm(6), nn.PReLU(), nn.Linear(6, 2)),
    )


BACKBONES = {
    "class": lambda: NeuralNetClassifier(
        GatedModule,
        module__activation=nn.functional.gelu,
        optimizer=torch.optim.RMSprop,
        optimizer__momentum=0.5,
        callbacks=[GradientNormClipping(0.1)],
        device=torch.device("cpu"),
    ),
    "instance": lambda: NeuralNetClassifier(GatedModule(), optimizer__momentum=0.9),
    "layers": lambda: NeuralNetClassifier(
        make_sequential_module(), criterion=nn.CrossEntropyLoss(label_smoothing=0.1)
    ),
    "first-party": lambda: NeuralNetClassifier(MLP(4, 2, (5,))),
}


@pytest.mark.parametrize("name", BACKBONES)
def test_restored_backbone_continues_identically(name, path):
    model = ReplayClassifier(backbone=BACKBONES[name](), batch_size=50, random_state=0)
    save(model.fit(X[:150], Y[:150]), path)
    global_state = torch.get_rng_state()
    copy = load(path, trusted=[GatedModule])
    assert torch.equal(torch.get_rng_state(), global_state)
    for step in ("partial_fit", "fit"):
        scores = [getattr(m, step)(X[150:], Y[150:]).predict_proba(X) for m in (model, copy)]
        np.testing.assert_array_equal(*scores)
    assert_no_private_keys(path)


def halve_values(X):
    return X / 2


def test_load_requires_user_code_in_trusted(path):
    learner = ReplayClassifier(
        backbone=NeuralNetClassifier(GatedModule), buffer_policy=KeepFirstPolicy()
    )
    model = make_stream_pipeline(prep.FunctionTransformer(halve_values), learner).fit(X, Y)
    save(model, path)
    with pytest.raises(ValueError, match=r"\['KeepFirstPolicy', 'halve_values'\].*trusted="):
        load(path, trusted=[GatedModule])
    with pytest.raises(ValueError, match="classes and functions; got 'GatedModule'"):
        load(path, trusted=["GatedModule"])
    copy = load(path, trusted=[GatedModule, KeepFirstPolicy, halve_values])
    np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))


def make_model_with_attribute(value):
    model = BufferCollector()
    model.extra_ = model if value == "itself" else value
    return model


def make_model_with_module(module):
    return ReplayClassifier(backbone=NeuralNetClassifier(module))


def make_hooked_layer():
    layer = nn.Linear(4, 2)
    layer.register_forward_hook(lambda *_: None)
    return layer


@pytest.mark.parametrize(
    ("make_invalid_model", "message"),
    [
        (lambda: make_pipeline(prep.PowerTransformer(), BufferCollector()), "PowerTransformer"),
        (lambda: RandomForestClassifier(), "RandomForestClassifier"),
        (lambda: prep.FunctionTransformer(lambda X: X), r"<lambda>.*at parameters\.func"),
        (lambda: prep.OneHotEncoder(max_categories=2).fit(X_CATEGORICAL), "infrequent"),
        (lambda: linear_model.SGDClassifier(average=True).fit(X, Y), "averaged SGD"),
        (lambda: make_pipeline(BufferCollector(), memory="cache"), "memory"),
        (lambda: make_model_with_attribute(collections.deque([1])), r"deque.*at extra_"),
        (lambda: make_model_with_attribute(random.Random(0)), "Random"),
        (lambda: make_model_with_attribute(functools.partial(halve_values)), "partial"),
        (lambda: make_model_with_attribute({1}), "set"),
        (lambda: make_model_with_attribute([].append), "append"),
        (
            lambda: make_model_with_attribute(
                [type("Duplicate", (), {}), type("Duplicate", (), {})]
            ),
            "named Duplicate",
        ),
        (lambda: make_model_with_attribute("itself"), "reference cycle"),
        (lambda: make_model_with_module(make_hooked_layer()), "hooks"),
        (lambda: make_model_with_module(nn.LSTM(4, 3, proj_size=2)), "cannot be reconstructed"),
        (lambda: NeuralNetClassifier(GatedModule).initialize(), "unfitted backbone"),
        (lambda: NeuralNetClassifier(GatedModule, compile__mode="default"), "compile__"),
        (lambda: "ids.model", "a model and then a path"),
    ],
)
def test_save_rejects_unrestorable_objects(make_invalid_model, message, path):
    with pytest.raises(ValueError, match=message):
        save(make_invalid_model(), path)
    assert not path.exists()
