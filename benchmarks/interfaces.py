"""Time each feature through each interface, from one row to very many, on synthetic flows.

Each value is the CPU milliseconds of one call, after the model has learned 2,000 other rows. The
command line's include its files, but not Python's start. A size that would take longer than
--timeout seconds, extrapolated from the smaller ones, is left blank.
"""

import argparse
import tempfile
import warnings
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from click.testing import CliRunner
from river.preprocessing import OneHotEncoder
from scipy.sparse import csr_array
from skorch import NeuralNetClassifier
from threadpoolctl import threadpool_limits

import sklearn_cl
from sklearn_cl import AlarmClassifier, BufferedForestClassifier, ECBRSClassifier, Monitor, anomaly
from sklearn_cl.active import choose_rows
from sklearn_cl.cli import main as command_line
from sklearn_cl.compat import to_river
from sklearn_cl.datasets import make_flow_stream, read_flows
from sklearn_cl.evaluation import prequential
from sklearn_cl.learners import MLP, SemiSupervisedClassifier
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder, HostContext

WARMUP_ROWS = 2000
OTHER_LEARNERS = "Replay CBRS MIR PAPA EWC SI GEM AGEM GSS"
OTHER_DETECTORS = "REPEN DevNet SOGAAL MOGAAL OmniAnomaly"


# A set_up function takes the rows to learn first. It returns a function from further flows to the
# calls to time on them, by name. Whatever that function does itself is not timed.


def set_up_arrays(estimator, warmup_flows, convert=np.asarray, weighted=False):
    encoder = FlowEncoder().fit(warmup_flows.X)
    fitted = estimator.fit(convert(encoder.transform(warmup_flows.X)), warmup_flows.y)

    def make_calls(flows):
        model, X = deepcopy(fitted), convert(encoder.transform(flows.X))
        params = {"sample_weight": 1.0 + flows.y} if weighted else {}
        return {
            "score": lambda: model.attack_scores(X),
            "learn": lambda: model.partial_fit(X, flows.y, **params),
        }

    return make_calls


def set_up_frames(estimator, warmup_flows, convert=pd.DataFrame):
    fitted = make_stream_pipeline(FlowEncoder(), estimator).fit(
        convert(warmup_flows.X), warmup_flows.y
    )

    def make_calls(flows):
        model, X = deepcopy(fitted), convert(flows.X)
        return {
            "score": lambda: model.attack_scores(X),
            "learn": lambda: model.partial_fit(X, flows.y),
        }

    return make_calls


def set_up_river(estimator, warmup_flows):
    fitted = make_stream_pipeline(FlowEncoder(), estimator).fit(warmup_flows.X, warmup_flows.y)

    def make_calls(flows):
        model, rows = to_river(fitted), flows.X.to_dict("records")
        score_one = getattr(model, "score_one", None) or model.predict_proba_one
        score_many = getattr(model, "score_many", None) or model.predict_proba_many
        return {
            "score one by one": lambda: list(map(score_one, rows)),
            "learn one by one": lambda: list(
                map(model.learn_one, rows, flows.y.tolist(), strict=True)
            ),
            "score many": lambda: score_many(flows.X),
            "learn many": lambda: model.learn_many(flows.X, flows.y),
        }

    return make_calls


def set_up_late_features(estimator, warmup_flows):
    def make_calls(flows):
        model = OneHotEncoder(drop_zeros=True) | to_river(estimator)
        rows = [{"port": row // 100 % 200} for row in range(len(flows))]  # a new one every 100 rows
        return {
            "learn one by one": lambda: list(
                map(model.learn_one, rows, flows.y.tolist(), strict=True)
            )
        }

    return make_calls


def set_up_prequential(estimator, warmup_flows):
    model = make_stream_pipeline(FlowEncoder(), estimator)
    return lambda flows: {"score and learn": lambda: prequential(model, flows.X, flows.y)}


def set_up_components(warmup_flows):
    encoder, context = FlowEncoder().fit(warmup_flows.X), HostContext().fit(warmup_flows)

    def make_calls(flows):
        X = encoder.transform(flows.X)
        return {
            "encode": lambda: encoder.transform(flows.X),
            "lost columns": lambda: encoder.lost_columns(flows.X),
            "host context": lambda: context.transform(flows),
            "fingerprints": flows.fingerprints,
            "choose 25 rows": lambda: choose_rows(X, None, 25, random_state=0),
        }

    return make_calls


def set_up_monitor(warmup_flows):
    fitted = Monitor(random_state=0).learn(warmup_flows)

    def make_calls(flows):
        model = deepcopy(fitted)
        unlabeled = replace(
            flows, y=np.full(len(flows), -1), family=np.full(len(flows), "unlabelled", object)
        )
        learned = deepcopy(fitted).learn(unlabeled)
        verdicts = dict.fromkeys(learned.review(25)["id"], "benign")
        return {
            "score": lambda: fitted.score(flows),
            "score and explain": lambda: fitted.score(flows, explain=True),
            "incidents": lambda: fitted.incidents(flows),
            "learn labelled": lambda: model.learn(flows, again=True),
            "learn unlabelled": lambda: model.learn(unlabeled, again=True),
            "review 25": lambda: learned.review(25),
            "teach 25": lambda: learned.teach(verdicts),
        }

    return make_calls


def set_up_files(directory, warmup_flows):
    def write_files(flows, name):
        table = flows.X.join(flows.ids).assign(timestamp=flows.time, label=flows.family)
        table.to_csv(directory / f"{name}.csv", index=False)
        table.to_parquet(directory / f"{name}.parquet", index=False)
        return str(directory / f"{name}.csv")

    def run_command(*arguments):
        result = CliRunner().invoke(command_line, [*arguments, "--model", str(directory / "model")])
        assert result.exit_code == 0, result.output

    run_command("learn", write_files(warmup_flows, "warmup_flows"))

    def make_calls(flows):
        path = write_files(flows, "new")
        return {
            "read CSV": lambda: read_flows(path),
            "read Parquet": lambda: read_flows(directory / "new.parquet"),
            "sklearn-cl score": lambda: run_command(
                "score", path, "--out", str(directory / "scores.csv")
            ),
            "sklearn-cl incidents": lambda: run_command("incidents", path),
            "sklearn-cl learn": lambda: run_command("learn", path, "--force"),
        }

    return make_calls


def iter_cases(directory):
    """Yield each subject, interface and the function that sets the interface up."""
    learners = {"ECBRS": ECBRSClassifier, "Forest": BufferedForestClassifier}
    for name, cls in learners.items():
        make_learner = partial(cls, random_state=0)
        yield name, "array", partial(set_up_arrays, make_learner())
        yield (
            name,
            "weights",
            partial(set_up_arrays, make_learner(class_weight="balanced"), weighted=True),
        )
        yield name, "sparse", partial(set_up_arrays, make_learner(), convert=csr_array)
        yield name, "pandas", partial(set_up_frames, make_learner())
        yield name, "pyarrow", partial(set_up_frames, make_learner(), convert=pa.table)
        yield name, "alarms", partial(set_up_arrays, AlarmClassifier(make_learner()))
        yield name, "river", partial(set_up_river, make_learner())
        yield name, "late features", partial(set_up_late_features, make_learner())
        yield name, "prequential", partial(set_up_prequential, make_learner())
    backbone = NeuralNetClassifier(MLP)
    yield (
        "ECBRS",
        "skorch",
        partial(set_up_arrays, ECBRSClassifier(backbone=backbone, random_state=0)),
    )
    yield (
        "SemiSupervised",
        "array",
        partial(set_up_arrays, SemiSupervisedClassifier(random_state=0)),
    )
    for name, interface in {
        "array": set_up_arrays,
        "pandas": set_up_frames,
        "river": set_up_river,
    }.items():
        detector = anomaly.NearestNeighborDetector(random_state=0)
        yield "NearestNeighbor", name, partial(interface, detector)
    yield "Parts", "Flows", set_up_components
    yield "Monitor", "Flows", set_up_monitor
    yield "Monitor", "files", partial(set_up_files, directory)
    for name in OTHER_LEARNERS.split():
        learner = getattr(sklearn_cl, f"{name}Classifier")(random_state=0)
        yield name, "array", partial(set_up_arrays, learner)
    for name in OTHER_DETECTORS.split():
        yield name, "array", partial(set_up_arrays, getattr(anomaly, name)(random_state=0))


def time_call(call, n_repeats):
    best = np.inf
    for _ in range(n_repeats):
        start = process_time()
        call()
        best = min(best, process_time() - start)
    return best


def time_all_sizes(make_calls, flows, sizes, timeout):
    """Return the seconds that each call takes at each size."""
    seconds = {}

    def is_within_timeout(name, n_rows):
        if len(seconds.get(name, ())) < 2:
            return True
        (size_1, time_1), (size_2, time_2) = list(seconds[name].items())[-2:]
        return time_2 + (time_2 - time_1) * (n_rows - size_2) / (size_2 - size_1) <= timeout

    for n_rows in sizes:
        if seconds and not any(is_within_timeout(name, n_rows) for name in seconds):
            break
        for name, call in make_calls(flows[:n_rows]).items():
            if is_within_timeout(name, n_rows):
                n_repeats = 2 if n_rows == sizes[0] else 1  # the first call may import something
                seconds.setdefault(name, {})[n_rows] = time_call(call, n_repeats)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("subjects", nargs="*", help="such as Forest or Monitor; all by default")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 1000, 10_000, 100_000])
    parser.add_argument("--timeout", type=float, default=0.3)
    parser.add_argument("--quick", action="store_true", help="ten rows, and two subjects")
    args = parser.parse_args()
    if args.quick:
        args.sizes, args.subjects = [10], args.subjects or ["Parts", "Monitor"]

    flows = make_flow_stream(WARMUP_ROWS + args.sizes[-1], random_state=7)
    warmup_flows = make_flow_stream(WARMUP_ROWS, random_state=8)
    torch.set_num_threads(1)
    print(f"{'Synthetic flows; CPU ms for rows:':53}", *(f"{size:>9,}" for size in args.sizes))
    with (
        tempfile.TemporaryDirectory() as directory,
        threadpool_limits(1),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")  # about the traffic, which is not the subject here
        for subject, interface, set_up in iter_cases(Path(directory)):
            if args.subjects and subject not in args.subjects:
                continue
            timed = time_all_sizes(
                set_up(warmup_flows), flows[WARMUP_ROWS:], args.sizes, args.timeout
            )
            for call, seconds in timed.items():
                fields = (f"{1000 * value:9.1f}" for value in seconds.values())
                print(f"{subject:16}{interface:15}{call:22}", *fields, flush=True)


if __name__ == "__main__":
    main()
