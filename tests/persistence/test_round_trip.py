"""Training that is resumed from a saved model is identical to uninterrupted training."""

import inspect
import pickle

import joblib
import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone

import sklearn_cl
from sklearn_cl import AlarmClassifier, ECBRSClassifier, ReplayClassifier, anomaly, load, save
from sklearn_cl._utils.introspection import has_parameter
from sklearn_cl._utils.scoring import compute_attack_scores
from sklearn_cl.buffers import ECBRS
from sklearn_cl.compat import to_river
from sklearn_cl.datasets import make_flow_stream
from sklearn_cl.learners import BufferCollector, NeuralClassifier
from sklearn_cl.persistence import _registry, load_with_metadata
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

FLOWS = make_flow_stream(1200, attack_share=0.3, random_state=0)
SMALL_PARAMS = {
    "random_state": 0,
    "buffer_size": 100,
    "hidden_layer_sizes": (8,),
    "n_estimators": 5,
    "n_epochs": 1,
    "steps_per_epoch": 2,
    "warm_up_size": 256,
    "window": 5,
    "hidden_size": 8,
}


def make_small_estimator(cls):
    if cls is AlarmClassifier:
        return AlarmClassifier(make_small_estimator(ECBRSClassifier), false_alarm_rate=0.05)
    return cls(
        **{name: SMALL_PARAMS[name] for name in SMALL_PARAMS.keys() & cls().get_params().keys()}
    )


def make_public_estimators():
    exports = [getattr(module, name) for module in (sklearn_cl, anomaly) for name in module.__all__]
    classes = [cls for cls in exports if inspect.isclass(cls) and issubclass(cls, BaseEstimator)]
    return [
        make_small_estimator(cls)
        for cls in classes
        if not inspect.isabstract(cls) and hasattr(cls, "fit")
    ]


def train_and_score(model, rows):
    flows = FLOWS[rows]
    model.partial_fit(
        flows.X, flows.y, family=flows.family if has_parameter(model, "family") else None
    )
    if hasattr(model, "end_task"):
        model.end_task()
    return compute_attack_scores(model, FLOWS.X[::12])


ESTIMATORS = [
    *make_public_estimators(),
    make_small_estimator(NeuralClassifier),
    make_small_estimator(BufferCollector),
    *(
        make_small_estimator(ReplayClassifier).set_params(buffer_policy=p)
        for p in ("ring", ECBRS(gamma=0.5))
    ),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_restored_estimator_continues_identically(estimator, path):
    model = make_stream_pipeline(FlowEncoder(), clone(estimator))
    save(model, path)
    assert repr(load(path)) == repr(model)
    train_and_score(model, slice(300))
    scores = train_and_score(model, slice(300, 650))
    save(model, path)
    joblib.dump(model, path.with_suffix(".joblib"))
    copies = load(path), pickle.loads(pickle.dumps(model)), joblib.load(path.with_suffix(".joblib"))

    later_scores = train_and_score(model, slice(650, None))
    assert not np.array_equal(later_scores, scores)
    for copy in copies:
        np.testing.assert_array_equal(compute_attack_scores(copy, FLOWS.X[::12]), scores)
        np.testing.assert_array_equal(train_and_score(copy, slice(650, None)), later_scores)
    # Equal files mean equal buffers, optimizers and generators too.
    save(model, path.with_name("original"))
    save(copies[0], path.with_name("restored"))
    assert path.with_name("original").read_bytes() == path.with_name("restored").read_bytes()


def test_restored_monitor_continues_identically(path):
    flows = make_flow_stream(2400, attack_share=0.1, random_state=0)
    monitor = sklearn_cl.Monitor(false_alarm_rate=0.05, random_state=0).learn(flows[:1200])
    save(monitor, path)
    original, restored = (m.learn(flows[1200:2000]).score(flows) for m in (monitor, load(path)))
    assert original["alarm"].any()
    assert original.equals(restored)


@pytest.mark.parametrize("n_before", [0, 50, 200])
@pytest.mark.parametrize("cls", [ECBRSClassifier, anomaly.PCAReconstruction])
def test_restored_river_adapter_keeps_pending_rows(cls, n_before, path):
    rows = list(zip(FLOWS.X[:400].to_dict("records"), FLOWS.y.tolist(), strict=False))

    def learn_rows(model, rows):
        for x, y in rows:
            model.learn_one(x, y) if cls is ECBRSClassifier else model.learn_one(x)

    model = to_river(make_stream_pipeline(FlowEncoder(), make_small_estimator(cls)))
    learn_rows(model, rows[:n_before])
    save(model, path)
    copy = load(path)
    for instance in (model, copy):
        learn_rows(instance, rows[n_before:])
        instance.flush()
    np.testing.assert_array_equal(
        *(compute_attack_scores(m.estimator_, FLOWS.X) for m in (model, copy))
    )


@pytest.mark.parametrize(
    "labels",
    [[False, True], [0.0, 1.0], ["benign", "wörm"], np.array(["a", "b"], object), np.int8([0, 5])],
    ids=str,
)
def test_round_trip_preserves_label_dtype(labels, path):
    model = BufferCollector().fit([[0], [1]], labels)
    save(model, path)
    np.testing.assert_array_equal(load(path).classes_, model.classes_, strict=True)


@pytest.mark.parametrize("make_rng", [np.random.RandomState, np.random.default_rng])
def test_round_trip_preserves_random_state_instance(make_rng, path):
    model = BufferCollector(random_state=make_rng(0)).fit([[0]], [0])
    save(model, path)
    copy = load(path)
    assert copy.random_state.random() == model.random_state.random()
    assert copy.rng_.spawn(1)[0].random() == model.rng_.spawn(1)[0].random()


def test_round_trip_preserves_metadata_values(path, make_model):
    shared = [1, 2]
    values = {
        "numbers": [None, True, 2**100, -0.0, float("nan"), float("-inf"), np.float32(0.1)],
        "long": [list(range(99)), [0.5] * 99, [2**63] * 99, [1, 1.0, True] * 33, [-1, 2**63] * 40],
        "text": ["\udc96\x00é", b"\x00\xff", np.str_("a"), np.array([["ab"], ["c"]])],
        "much text": ["é\udc96" * 99, ["", "ü", "\ud83d", "\ude00"] * 20, np.full((8, 8), "ab")],
        "gaps": np.array(["a", None] * 40),
        "arrays": [
            np.empty((0, 3)),
            np.array(1.5),
            np.arange(9)[::2],
            np.array([None, (1, 2)], "O"),
        ],
        "times": [np.datetime64("2020-01-02T03:04"), np.array([1, "NaT"], "timedelta64[s]")],
        "fortran": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        (0, None): (shared, shared, slice(1, None)),
    }
    save(make_model(2), path, metadata=values)
    _, loaded = load_with_metadata(path)
    assert repr(loaded) == repr(values)
    assert loaded["fortran"].flags.f_contiguous
    assert loaded["fortran"].flags.writeable
    assert loaded[0, None][0] is loaded[0, None][1]


def test_round_trip_preserves_thousands_of_long_labels(path):
    labels = [f"{index} {'é' * 3000}" for index in range(6000)]
    model = BufferCollector().fit(np.ones((6000, 1)), np.arange(6000) > 0, family=labels)
    save(model, path, metadata=dict.fromkeys(labels, 1))
    copy, metadata = load_with_metadata(path)
    assert copy.buffer_contents().equals(model.buffer_contents())
    assert list(metadata) == labels


def test_registered_names_resolve_in_both_directions():
    for name in _registry.REGISTRY:
        definition = _registry.find_class(name)
        assert _registry.find_class(_registry.get_saved_name(definition)) is definition
        assert "._" not in name
