"""The forest alone: many small calls against one large call, and the speed of scoring."""

import numpy as np
from _data import FLOWS
from _speed import measure_min_seconds
from sklearn.ensemble import ExtraTreesClassifier

from sklearn_cl import BufferedForestClassifier
from sklearn_cl.datasets import make_flow_stream, read_flows
from sklearn_cl.evaluation import recall_per_family
from sklearn_cl.preprocessing import FlowEncoder


def measure_small_calls(args):
    """Learn 6,000 random rows, then 10,000 in calls of each size, and score the others."""
    flows = FLOWS["nsl-kdd"].load_flows(args.data)[:125_973]  # KDDTrain+
    X, y, family = FlowEncoder().fit_transform(flows.X), flows.y, flows.family
    n_first, n_later = (300, 500) if args.quick else (6000, 10_000)
    for size in (n_later, 50):
        recalls = []
        for seed in range(args.seeds):
            order = np.random.default_rng(seed).permutation(len(y))
            first, later, test = np.split(order, [n_first, n_first + n_later])
            model = BufferedForestClassifier(random_state=seed)
            for rows in (first, *np.split(later, n_later // size)):
                model.partial_fit(X[rows], y[rows], family=family[rows])
            scores = model.attack_scores(X[test])
            recalls.append(recall_per_family(y[test], scores, family[test]).mean())
        yield {"rows_a_call": size, "family_recall": np.mean(recalls), "sd": np.std(recalls)}


def measure_forest_scoring(args):
    """Score all of CTU-13's scenario 6, beside scikit-learn's forest of the same kind and size."""
    if args.quick:
        flows = make_flow_stream(1000, random_state=0)
    else:
        flows = read_flows(args.data / "ctu13-scenario6")
    X, is_labeled = FlowEncoder().fit_transform(flows.X), flows.y >= 0
    ours = BufferedForestClassifier(random_state=0).fit(X[is_labeled], flows.y[is_labeled])
    peer = ExtraTreesClassifier(
        criterion="entropy", max_features=0.3, min_samples_split=5, random_state=0
    ).fit(np.arcsinh(X[is_labeled]), flows.y[is_labeled])
    jobs = {
        "ours": lambda: ours.predict_proba(X),
        "peer": lambda: peer.predict_proba(np.arcsinh(X)),
    }
    seconds = measure_min_seconds(jobs, 3)
    yield {
        "rows_per_s": round(len(X) / seconds["ours"]),
        "ratio": seconds["peer"] / seconds["ours"],
    }
