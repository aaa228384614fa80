"""Detection: on the task protocol, prequentially, and as the model ages."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from _data import FLOWS, FlowSet
from _peers import iter_dict_rows, score_with_river
from river.forest import ARFClassifier
from sklearn.ensemble import RandomForestClassifier

from sklearn_cl import BufferedForestClassifier, ECBRSClassifier, ReplayClassifier
from sklearn_cl.datasets import make_flow_stream
from sklearn_cl.evaluation import detection_metrics, evaluate_tasks, prequential
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

LEARNERS = {"ECBRS": ECBRSClassifier, "forest": BufferedForestClassifier}
REPORTED_METRICS = ["roc_auc", "family_recall"]

# No default was chosen by its scores on any of these.
UNSEEN = {
    "cicids2017 (original labels)": FlowSet(("cicids2017/sample_12k.csv.gz",), 5, 1333, True),
    "cse-cic-ids2018": FlowSet(("cse-cic-ids2018/[BDS]*.csv.gz",), 4, 1333, True),
    "iot23": FlowSet(("iot23/*Malware*.gz",), 3, 1333, True),
}


def measure_tasks(args, datasets=FLOWS):
    for name in _filter_names(datasets, args.sets):
        dataset, records = datasets[name], []
        for seed in range(args.seeds):
            stream, size = dataset.make_tasks(args.data, seed), dataset.buffer_size
            runs = {"no buffer": (ReplayClassifier(buffer_size=0), stream)}
            runs |= {key: (cls(buffer_size=size), stream) for key, cls in LEARNERS.items()}
            if seed == 0:
                runs["all rows at once"] = RandomForestClassifier(), stream.merged()
            for learner in _filter_names(runs, args.learners):
                model, rows = runs[learner]
                result = evaluate_tasks(model.set_params(random_state=seed), rows)
                records.append(_make_record(learner, result.metrics))
        yield from _summarize_runs(records, data=name)


def measure_unseen(args):
    return measure_tasks(args, UNSEEN)


def measure_streams(args):
    learners = _filter_names([*LEARNERS, "ARF"], args.learners)
    for name in _filter_names(["cicids2017", "nsl-kdd", "kddcup99"], args.sets):
        flows = FLOWS[name].load_flows_by_time(args.data)
        for delay in (0, 128 if args.quick else 1024):
            records = []
            for learner, seed in product(learners, range(args.seeds)):
                run = _run_arf if learner == "ARF" else partial(_run_learner, learner)
                records += run(flows, delay, seed)
            yield from _summarize_runs(records, data=name, delay=delay)


def _run_learner(learner, flows, delay, seed):
    model = make_stream_pipeline(FlowEncoder(), LEARNERS[learner](random_state=seed))
    result = prequential(model, flows.X, flows.y, family=flows.family, delay=delay)
    yield _make_record(learner, result.metrics)
    if learner == "ECBRS" and seed == 0:
        yield _make_record("same as last label", result.baseline_metrics)


def _run_arf(flows, delay, seed):
    scores = score_with_river(ARFClassifier(seed=seed), iter_dict_rows(flows), delay)
    scored = flows[-len(scores) :]
    yield _make_record("ARF", detection_metrics(scored.y, scores, scored.family))


def measure_drift(args):
    """Follow false alarms, and the first fifth's families, while benign traffic keeps drifting."""
    n_rows = 2000 if args.quick else 300_000
    flows = make_flow_stream(n_rows, n_families=20, random_state=0)
    X = FlowEncoder().fit(flows.X[:128]).transform(flows.X)
    early = np.flatnonzero(flows.y[: n_rows // 5] == 1)
    held_out = early[::2]
    training_rows = np.delete(np.arange(n_rows), held_out)
    is_early_family = np.isin(flows.family[training_rows], ["benign", *set(flows.family[early])])
    runs = [
        ("ECBRS", ECBRSClassifier(), training_rows[is_early_family]),
        ("no buffer", ReplayClassifier(buffer_size=0), training_rows[is_early_family]),
        ("forest", BufferedForestClassifier(), training_rows[is_early_family]),
        ("ECBRS, 20 families", ECBRSClassifier(), training_rows),
    ]
    for learner, model, stream in runs[:2] if args.quick else runs:
        if args.learners and learner not in args.learners:
            continue
        model.set_params(random_state=0)
        for fifth in range(5):
            rows, alarms = stream[stream * 5 // n_rows == fifth], []
            for block in np.array_split(rows, len(rows) // 128):
                if hasattr(model, "classes_"):
                    alarms += model.predict(X[block])[flows.y[block] == 0].tolist()
                model.partial_fit(X[block], flows.y[block], family=flows.family[block])
            recalls = pd.Series(model.predict(X[held_out])).groupby(flows.family[held_out]).mean()
            record = {"false_alarms": np.mean(alarms), "early_recall": recalls.mean()}
            yield {"learner": learner, "fifth": fifth + 1, **record}


def measure_new_rule(args):
    """Label synthetic rows by one column, then by another. Ten rows of a rare attack came early."""
    n_rows, records = 1500 if args.quick else 15_000, []
    for learner, seed in product(_filter_names(LEARNERS, args.learners), range(args.seeds)):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(2 * n_rows + 2000, 5))
        y = np.r_[X[:n_rows, 0] > 0, X[n_rows:, 1] > 0]
        family = np.where(y, "common", "benign")
        rare = rng.normal([-1, -1, 7, 0, 0], 0.3, size=(110, 5))
        X[100:110], y[100:110], family[100:110] = rare[:10], True, "rare"
        model = LEARNERS[learner](random_state=seed)
        for start in range(0, 2 * n_rows, model.batch_size):
            rows = slice(start, min(start + model.batch_size, 2 * n_rows))
            model.partial_fit(X[rows], y[rows], family=family[rows])
        accuracy, recall = model.score(X[-2000:], y[-2000:]), model.predict(rare[10:]).mean()
        records.append({"learner": learner, "accuracy": accuracy, "rare_recall": recall})
    return _summarize_runs(records)


def _filter_names(names, selected_names):
    return [name for name in names if selected_names is None or name in selected_names]


def _summarize_runs(records, **keys):
    """Yield each learner's means and standard deviations."""
    for learner, runs in pd.DataFrame(records).set_index("learner").groupby(level=0, sort=False):
        yield {**keys, "learner": learner, **runs.mean(), **runs.std().add_suffix("_sd")}


def _make_record(learner, metrics):
    return {"learner": learner} | {name: metrics[name] for name in REPORTED_METRICS}
