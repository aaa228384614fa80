import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from sklearn_cl import BufferedForestClassifier, load, save
from sklearn_cl.buffers import ECBRS
from sklearn_cl.datasets import make_flow_stream
from sklearn_cl.estimator_checks._support import assert_same_model, make_rows
from sklearn_cl.evaluation import recall_per_family
from sklearn_cl.learners.forest._ensemble import Ensemble
from sklearn_cl.learners.forest._tree import MergedTrees, Tree
from sklearn_cl.preprocessing import FlowEncoder

X, y = make_rows(6000, 3)


def make_forest(**params):
    return BufferedForestClassifier(n_estimators=12, random_state=0, **params)


def test_tree_from_fitted_matches_predictions_and_importances():
    rows, labels, weights = X.astype(np.float32), 2 * (y > 0), np.linspace(1, 3, len(y))
    model = DecisionTreeClassifier(criterion="entropy", max_depth=4, random_state=0)
    model.fit(rows[:, 2:], labels, sample_weight=weights)
    tree = pickle.loads(pickle.dumps(Tree.from_fitted(model, np.arange(2, 5), 3)))
    votes, gains = (
        tree.votes[tree.find_leaves(rows)],
        tree.compute_importances(rows, labels, weights),
    )
    np.testing.assert_array_equal(votes[:, [0, 2]], model.predict_proba(rows[:, 2:]))
    np.testing.assert_allclose(gains / gains.sum(), [0, 0, *model.feature_importances_])


@pytest.mark.parametrize("n_trees", [1, 2, 3, 8, 13])
@pytest.mark.parametrize("n_rows", [1, 40])
def test_merged_trees_match_individual_leaves(n_trees, n_rows):
    rows = X.astype(np.float32)
    fitted = [  # the first is a single leaf
        DecisionTreeClassifier(splitter="random", random_state=i).fit(
            rows[: 1 + 30 * i], y[: 1 + 30 * i]
        )
        for i in range(n_trees)
    ]
    trees = [Tree.from_fitted(tree, np.arange(5), 3) for tree in fitted]
    merged, rows = MergedTrees(trees), rows[-n_rows:]
    expected = merged.roots[:, None] + [tree.find_leaves(rows) for tree in trees]
    np.testing.assert_array_equal(merged.find_leaves(rows), expected)
    np.testing.assert_array_equal(merged.find_leaves_numpy(rows), expected)
    np.testing.assert_array_equal(merged.make_row_apply_function()(rows[0]), expected[:, 0])


@pytest.mark.parametrize("n_rows", [1, 500])
def test_split_on_missing_column_raises(n_rows):
    model = make_forest().fit(X, y)
    with pytest.raises(ValueError, match=r"splits on column \d+, but X has 1 columns"):
        model.ensemble_.predict_proba(np.zeros((n_rows, 1), dtype=np.float32))


def make_leaf(*votes):
    return Tree(np.array([[-1, -1]]), np.array([-2]), np.zeros(1), np.array([votes], float))


def make_stump(left, right):
    children, votes = np.array([[1, 2], [-1, -1], [-1, -1]]), np.array([[0.0, 0], left, right])
    return Tree(children, np.zeros(3), np.zeros(3), votes)


def test_leaf_weight_decreases_on_error_and_recovers_locally():
    ensemble = Ensemble([make_stump([1, 0], [1, 0]), make_stump([0, 1], [0, 1])])
    rows = np.float32([[-1], [1]])
    np.testing.assert_array_equal(
        ensemble.compute_errors(rows, np.array([1, 2])), [[0.5, 1], [1, 0]]
    )
    ensemble.reweigh(rows[:1], np.array([1]))
    weight = 0.3 * 2 / 1.3
    np.testing.assert_allclose(ensemble.predict_proba(rows)[:, 0], [weight / (1 + weight), 0.5])
    ensemble.reweigh(rows[:1], np.array([0]))
    assert ensemble.predict_proba(rows)[0, 0] >= 0.6


def test_shifted_family_is_detected_within_three_batches():
    model = BufferedForestClassifier(random_state=0).fit(X[y < 2], y[y < 2])
    shifted = X[y == 2] * [0, 0, 1, 1, 1] + [6, 0, 0, 0, 0]
    assert model.predict(shifted).mean() < 0.5
    for rows in np.split(shifted[:48], 3):
        model.partial_fit(rows, [1] * 16)
    assert model.predict(shifted[48:]).mean() > 0.95


def test_predict_proba_is_independent_of_batch_size():
    model = (
        make_forest(n_jobs=2).fit(X[:2000], y[:2000]).partial_fit(X[2000:2010] * 0.5, y[2000:2010])
    )
    rows = np.tile(X[:60] * 0.5, (100, 1))
    single_row_results = np.tile([model.predict_proba([row])[0] for row in rows[:60]], (100, 1))
    assert len(np.unique(single_row_results)) > 12
    for n_rows in (100, 1000, 6000):
        np.testing.assert_array_equal(
            model.predict_proba(rows[:n_rows]), single_row_results[:n_rows]
        )


def test_loaded_forest_scores_few_rows_without_importing_sklearn_tree(tmp_path):
    model = make_forest().fit(X[:500], y[:500])
    save(model, tmp_path / "model")
    program = (
        "import sys, numpy, sklearn_cl\n"
        "scores = sklearn_cl.load(sys.argv[1]).attack_scores(3 * numpy.eye(5))\n"
        "print(scores.tolist(), 'sklearn.tree' in sys.modules)"
    )
    stdout = subprocess.check_output([sys.executable, "-c", program, tmp_path / "model"], text=True)
    assert stdout == f"{model.attack_scores(3 * np.eye(5)).tolist()} False\n"


def test_saved_votes_are_sparse_with_many_labels(tmp_path):
    model = make_forest(buffer_size=0).fit(X[:1000], np.arange(1000) % 100)
    save(model, tmp_path / "model")
    n_nodes = sum(len(tree.votes) for tree in model.ensemble_.trees)
    assert (tmp_path / "model").stat().st_size < 50 * n_nodes  # dense votes take 800 a node
    assert_same_model(load(tmp_path / "model"), model)


def test_set_params_on_named_policy_raises_with_hint():
    with pytest.raises(ValueError, match=r"buffer_policy=ECBRS\(\)"):
        make_forest().set_params(buffer_policy__gamma=0.2)
    model = make_forest().set_params(buffer_policy=ECBRS(), buffer_policy__gamma=0.2)
    assert model.policy().gamma == 0.2


@pytest.mark.parametrize("root", [[0, 2], [1, 3], [0.5, 2], [1, -1]])
def test_cyclic_or_out_of_range_children_raise(root):
    children = np.array([root, [-1, -1], [-1, -1]])
    with pytest.raises(ValueError, match="do not form a tree"):
        Tree(children, np.zeros(3, dtype=int), np.zeros(3), np.ones((3, 1)))


@pytest.mark.parametrize("splitter", ["random", "best"])
@pytest.mark.parametrize(("buffer_size", "recall"), [(0, 0), (100, 1)])
def test_large_call_retains_only_buffered_rows(splitter, buffer_size, recall):
    model = make_forest(buffer_size=buffer_size, splitter=splitter)
    model.partial_fit(X[y != 2], y[y != 2]).partial_fit(X[y != 1], y[y != 1])
    assert model.score(X[y == 1], y[y == 1]) == pytest.approx(recall, abs=0.05)


@pytest.mark.parametrize(("max_rows", "n_kept"), [(20_000, 1500), (1000, 500)])
def test_attack_only_large_call_keeps_recent_benign_rows(max_rows, n_kept):
    model = make_forest(buffer_size=0, max_rows=max_rows).fit(X[y == 0][:1500], [0] * 1500)
    model.partial_fit(X[y == 1][:1200], [1] * 1200)
    assert (model.recent_.y == 0).sum() == n_kept
    assert model.score(X[y < 2], y[y < 2]) > 0.99


@pytest.mark.parametrize("setting", [{"n_estimators": 3}, {"max_features": -3}, {"n_jobs": 0}])
@pytest.mark.parametrize(
    "call", [lambda m: m.regrow(), lambda m: m.forget("1"), lambda m: m.partial_fit(X, y)]
)
def test_invalid_param_raises_before_state_changes(setting, call):
    model = make_forest().fit(X[:1000], y[:1000])
    trees, contents = model.ensemble_.trees, model.buffer_contents()
    with pytest.raises(ValueError, match=next(iter(setting))):
        call(model.set_params(**setting))
    assert model.ensemble_.trees is trees
    assert model.buffer_contents().equals(contents)


@pytest.mark.parametrize(
    "trees", [[make_leaf(1, 0), make_leaf(np.nan, 1)], [make_leaf(1, 0), make_leaf(1)], []]
)
def test_unpickling_inconsistent_trees_raises(trees):
    ensemble = Ensemble([make_leaf(1, 0)])
    ensemble.trees = trees
    with pytest.raises(ValueError, match=r"same n_labels|Invalid tree"):
        pickle.loads(pickle.dumps(ensemble))


def test_small_calls_retain_most_trees():
    model = make_forest(buffer_size=0).fit(X, y)
    trees = list(model.ensemble_.trees)
    for row in X[y == 0][:100]:
        model.partial_fit([row], [0])
    assert sum(tree in trees for tree in model.ensemble_.trees) >= 10  # of 12
    assert model.score(X, y) > 0.99


def test_small_calls_learn_shifted_family():
    model = make_forest().fit(X[y < 2], y[y < 2])
    shifted = X[y == 2] * [0, 0, 1, 1, 1] + [6, 0, 0, 0, 0]
    assert model.predict(shifted).mean() < 0.5
    for rows in np.array_split(shifted, 20):
        model.partial_fit(rows, np.ones(len(rows), dtype=int))
    assert model.predict(shifted).mean() > 0.95


def test_subsampling_of_large_call_keeps_rare_family():
    rows = np.r_[np.flatnonzero(y == 2)[:5], np.flatnonzero(y < 2)]
    model = make_forest(buffer_size=0, max_rows=200).fit(X[rows], y[rows])
    assert len(model.recent_) == 200
    assert model.score(X[rows[:5]], y[rows[:5]]) == 1


def test_forget_removes_family_from_trees():
    model = make_forest().fit(X, y > 0, family=y).forget(2)
    assert not (model.recent_.X[:, 2] > 4.5).any()
    assert model.predict_proba(X[y == 2] + [6, 0, 0, 0, 0])[:, 1].mean() < 0.1


def test_n_jobs_does_not_change_forest():
    assert_same_model(make_forest(n_jobs=2).fit(X, y), make_forest().fit(X, y))


def test_small_call_after_large_call_learns_new_attack():
    model = make_forest().fit(X[y < 2], y[y < 2])
    shifted = X[y == 2][:400] * [0, 0, 1, 1, 1] + [6, 0, 0, 0, 0]
    assert model.partial_fit(shifted[:200], [1] * 200).predict(shifted[200:]).mean() > 0.95


def test_single_row_updates_take_effect_without_false_alarms():
    model = BufferedForestClassifier(random_state=0).fit(X[y < 2][:2000], y[y < 2][:2000])
    benign = X[y == 0][-500:]
    verdicts = benign[:30] + 5 * np.random.default_rng(0).normal(size=(30, 5)) * [0, 0, 1, 1, 1]
    for row in verdicts:
        assert model.partial_fit([row], [1]).predict([row]) == 1
    assert model.predict(verdicts).mean() > 0.9
    assert model.predict(benign[30:]).mean() < 0.02


def test_small_calls_match_recall_of_one_large_call():
    flows = make_flow_stream(12_000, n_families=8, attack_share=0.1, random_state=0)
    flows = flows[np.random.default_rng(0).permutation(len(flows))]
    rows, recalls = FlowEncoder().fit_transform(flows.X), []
    for size in (50, 5000):
        model = BufferedForestClassifier(n_estimators=50, random_state=0)
        for part in np.split(np.arange(5000), 5000 // size):
            model.partial_fit(rows[part], flows.y[part], family=flows.family[part])
        scores = model.attack_scores(rows[5000:])
        recalls.append(recall_per_family(flows.y[5000:], scores, flows.family[5000:]).mean())
    assert recalls[0] > recalls[1] - 0.03 > 0.5


@pytest.mark.parametrize(("size", "n_estimators"), [(30, 100), (2000, 15)])
def test_concept_drift_is_learned_and_rare_attack_is_retained(size, n_estimators):
    rows = np.random.default_rng(0).normal(size=(19_000, 4))
    labels = np.r_[rows[:6000, 0] > 0, rows[6000:, 1] > 0]
    rows[:10] = rows[:10] / 10 + [-1, -1, 7, 0]
    labels[:10], family = True, np.where(np.arange(19_000) < 10, "rare", "common")
    model = BufferedForestClassifier(n_estimators=n_estimators, random_state=0)
    for part in np.split(np.arange(18_000), 18_000 // size):
        model.partial_fit(rows[part], labels[part], family=family[part])
    assert model.score(rows[18_000:], labels[18_000:]) >= 0.97
    assert model.predict(rows[:10] + 0.05).all()


@pytest.mark.parametrize(
    ("class_weight", "sample_weight", "expected"),
    [(None, None, 0.1), ({1: 9}, None, 0.5), ("balanced", None, 0.5), ({1: 9}, [9] + [1] * 9, 0.9)],
)
def test_weights_apply_to_trees_and_persist_in_buffer(class_weight, sample_weight, expected):
    model = make_forest(class_weight=class_weight, large_call=1, calibrate=False)
    model.fit(np.zeros((10, 1)), [1] + [0] * 9, sample_weight=sample_weight)
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(expected)
    model.partial_fit(np.ones((10, 1)), [1] + [0] * 9)
    assert model.recent_.X.all()
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(expected)


def test_feature_importances_identify_informative_column():
    assert not hasattr(make_forest(), "feature_importances_")
    importances = make_forest().fit(X, X[:, 3] > np.median(X[:, 3])).feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances[3] > 0.8


def test_text_only_signal_is_learned_despite_bit_subsampling():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2000, 10))).add_prefix("noise")
    table["service"] = rng.choice(list("abcdefghijkl"), 2000)
    rows, labels = FlowEncoder().fit_transform(table), table["service"].isin(list("ac"))
    model = BufferedForestClassifier(random_state=0)
    for part in np.split(np.arange(1500), 50):
        model.partial_fit(rows[part], labels[part])
    assert model.score(rows[1500:], labels[1500:]) > 0.99


def test_concurrent_row_predictions_match_sequential():
    rows = np.random.default_rng(0).normal(size=(4000, 5)).astype(np.float32)
    model = BufferedForestClassifier(random_state=0).fit(rows[:300], rows[:300, 0] > 0)
    predict_row = model.row_predictor()
    with ThreadPoolExecutor(8) as executor:
        actual = list(executor.map(predict_row, rows))
    np.testing.assert_array_equal(actual, [predict_row(row) for row in rows])
