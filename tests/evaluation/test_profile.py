import os
import re
import signal
import subprocess
import sys
import threading
import time
import warnings

import matplotlib.pyplot as plt
import numpy as np
import psutil
import pytest
import torch
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from sklearn.naive_bayes import GaussianNB

from sklearn_cl.anomaly import DevNet
from sklearn_cl.datasets import make_flow_stream
from sklearn_cl.evaluation import ProfileDisplay, profile
from sklearn_cl.learners import ECBRSClassifier
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

y = (np.arange(1000) % 5 == 0).astype(int)
X = np.c_[np.random.default_rng(0).normal(size=1000) + 3 * y, np.arange(1000)]
HALF_SPLIT = [(np.arange(500), np.arange(500, 1000))]
SINGLE_RUN = {"cv": HALF_SPLIT, "subsets": [1], "baselines": False}


def make_detector(train, score=lambda X, epoch: X[:, 0]):
    """Make a detector whose epochs are those of the generator `train(X, y)`."""

    class ScriptedDetector(OutlierMixin, BaseEstimator):
        def staged_fit(self, X, y):
            for self.epoch_, _ in enumerate(train(X, y), 1):
                yield

        def score_samples(self, X):
            return -score(X, self.epoch_)

    return ScriptedDetector()


def collect_from_runs(train, y=y, **options):
    """Return the result of `train(X, y)` in each run's subprocess, sent back as a warning."""
    model = make_detector(lambda X, y: [warnings.warn(repr(train(X, y)), stacklevel=1)])
    with pytest.warns(UserWarning, match="^a: ") as warning_records:
        profile({"a": model}, X, y, **SINGLE_RUN | options)
    return [eval(str(warning.message)[3:]) for warning in warning_records]


def test_profile_metrics_match_definitions_with_threshold_from_training_rows():
    shifted = X + np.c_[np.arange(1000) >= 500, np.zeros(1000)]
    run = profile({"a": make_detector(lambda X, y: [1])}, shifted, y, **SINGLE_RUN).runs.iloc[0]
    threshold = np.sort(X[:500, 0][y[:500] == 0])[-5]  # 4 of 400 lie above it
    y_test, scores = y[500:], shifted[500:, 0]
    assert run.f1 == pytest.approx(f1_score(y_test, scores > threshold))
    assert run.false_alarm_rate == np.mean(scores[y_test == 0] > threshold) > 0.05
    assert run.roc_auc == roc_auc_score(y_test, scores)
    assert run.ap_attack == average_precision_score(y_test, scores)
    benign = np.sort(scores[y_test == 0])
    assert run["recall_at_0.01"] == np.mean(scores[y_test == 1] > benign[-5])
    assert run["recall_at_0.001"] == np.mean(scores[y_test == 1] > benign[-1])
    best = max(2 * y_test[scores >= t].sum() / (sum(scores >= t) + y_test.sum()) for t in scores)
    assert run.oracle_f1 == pytest.approx(best)


def test_near_best_uses_first_epoch_within_5_percent_and_metrics_use_last():
    def score(X, epoch):  # flags this many of the 100 test attacks, and nothing else
        n_detected = [10, 85, 95, 100, 50][epoch - 1]
        return 1.0 * ((X[:, 1] % 5 == 0) & (X[:, 1] >= 1000 - 5 * n_detected))

    result = profile({"a": make_detector(lambda X, y: range(5), score)}, X, y, **SINGLE_RUN)
    run, epochs = result.runs.iloc[0], result.epochs
    assert epochs.f1.tolist() == pytest.approx([20 / 110, 170 / 185, 190 / 195, 1, 100 / 150])
    assert (run.f1, run.n_epochs) == (epochs.f1[4], 5)
    assert run.near_best_cpu_seconds == epochs.cpu_seconds[2] < epochs.cpu_seconds[3]
    assert run.near_best_wall_seconds == epochs.wall_seconds[2]


def test_run_with_zero_f1_has_near_best_time():
    constant_detector = make_detector(lambda X, y: range(2), lambda X, epoch: 0 * X[:, 0])
    result = profile({"a": constant_detector}, X, y, **SINGLE_RUN)
    assert result.runs.f1[0] == 0
    assert result.runs.near_best_cpu_seconds[0] == result.epochs.cpu_seconds[0]


def test_training_time_excludes_scoring():
    now = [0.0]

    def train(X, y):
        time.process_time = lambda: now[0]  # in the run's process only
        for _ in range(3):
            now[0] += 10
            yield

    def score(X, epoch):
        now[0] += 1000
        return X[:, 0]

    seconds = profile({"a": make_detector(train, score)}, X, y, **SINGLE_RUN).epochs.cpu_seconds
    assert np.diff(seconds) == pytest.approx([10, 10])


def test_detectors_receive_ordered_subsampled_attacks_and_requested_labels():
    def get_training_data(X, y):
        return X[:, 1].astype(int).tolist(), None if y is None else y.tolist()

    [(rows, y_fit)] = collect_from_runs(get_training_data)
    assert (y_fit, len(rows), y[rows].sum(), sorted(rows)) == (None, 408, 8, rows)
    [(same_rows, y_fit)] = collect_from_runs(get_training_data, labelled={"a": 3})
    assert (same_rows, sum(y_fit), y[rows] @ y_fit) == (rows, 3, 3)
    assert collect_from_runs(get_training_data, attack_share=1) == [(list(range(500)), None)]


def test_time_splits_train_on_past_rows_and_subsets_are_nested():
    runs = collect_from_runs(
        lambda X, y: set(X[:, 1].astype(int).tolist()),
        cv="time",
        subsets=[0.2, 1, 0.5],
        attack_share=1,
    )
    assert runs[:4] == [set(range(n)) for n in (200, 400, 600, 800)]
    assert [len(rows) for rows in runs[4:]] == [160, 400]
    assert runs[4] < runs[5] < runs[3]


def test_profile_excludes_unlabeled_rows():
    labels = np.where(np.arange(1000) < 100, -1, y)
    assert collect_from_runs(lambda X, y: (len(X), int(X[0, 1])), labels, attack_share=1) == [
        (400, 100)
    ]


def test_failed_runs_are_reported_without_affecting_others():
    def raise_after_epoch(X, y):
        yield
        raise RuntimeError("no\nluck")

    locked = make_detector(lambda X, y, lock=threading.Lock(): [1])  # noqa: B008
    estimators = {
        "raises": make_detector(raise_after_epoch),
        "killed": make_detector(lambda X, y: os.kill(os.getpid(), signal.SIGTERM)),
        "exits": make_detector(lambda X, y: os._exit(3)),
        "nan": make_detector(lambda X, y: [1], lambda X, epoch: X[:, 0] * np.nan),
        "locked": locked,
        "good": GaussianNB(),
    }
    with pytest.warns(UserWarning, match="failed|died") as warning_records:
        result = profile(estimators, X, y, **SINGLE_RUN)
    runs = result.runs
    assert len(warning_records) == 5
    assert runs.status.tolist() == ["failed", "died", "died", "failed", "failed", "finished"]
    assert runs.error[[0, 2]].tolist() == ["RuntimeError: no luck", "Exited with code 3."]
    assert runs.f1.notna().tolist() == [False] * 5 + [True]
    assert result.epochs.estimator.tolist() == ["raises", "good"]
    legend = ProfileDisplay(result).plot("f1_by_time").figure_.legends[0]
    assert legend.get_texts()[1].get_text() == "killed (died)"
    plt.close()


def test_time_limit_kills_hung_run(tmp_path):
    def wait_after_epoch(X, y):
        (tmp_path / "pid").write_text(str(os.getpid()))
        yield
        time.sleep(1000)

    with pytest.warns(UserWarning, match="timed out"):
        result = profile({"a": make_detector(wait_after_epoch)}, X, y, time_limit=3, **SINGLE_RUN)
    run = result.runs.iloc[0]
    assert (run.status, run.n_epochs, run.f1) == ("timed out", 1, result.epochs.f1[0])
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
    with pytest.warns(UserWarning, match="timed out"):
        result = profile(
            {"a": make_detector(lambda X, y: time.sleep(1000))}, X, y, time_limit=0.2, **SINGLE_RUN
        )
    assert result.runs.f1.isna().all()
    figure = ProfileDisplay(result).plot().figure_
    figure.canvas.draw()
    assert [ax.has_data() for ax in figure.axes[:3]] == [False] * 3
    plt.close()


def test_time_limit_excludes_startup():
    class SlowToLoad:
        def __reduce__(self):
            return time.sleep, (3.5,)

    model = make_detector(lambda X, y, _=SlowToLoad(): [1])  # noqa: B008
    assert profile({"a": model}, X, y, time_limit=3, **SINGLE_RUN).runs.status[0] == "finished"


def test_memory_is_measured_per_run_and_includes_spikes():
    def allocate_per_epoch(X, y):
        allocations = []
        for _ in range(3):
            yield allocations.append(np.ones(40_000_000, np.uint8))

    estimators = {
        "spike": make_detector(lambda X, y: [np.ones(200_000_000, np.uint8)[0]]),
        "leak": make_detector(allocate_per_epoch),
        "none": make_detector(lambda X, y: [1]),
    }
    result = profile(estimators, X, y, **SINGLE_RUN)
    assert result.runs.added_mb.tolist() == pytest.approx([200, 120, 0], abs=35)
    trace = result.memory.query("estimator == 'leak'").resident_mb
    assert trace.max() - trace.iloc[0] == pytest.approx(120, abs=35)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS cannot pin")
def test_cpus_pins_subprocess_but_not_caller():
    available_cpus = psutil.Process().cpu_affinity()
    assert collect_from_runs(
        lambda X, y: psutil.Process().cpu_affinity(), cpus=available_cpus[-1:]
    ) == [available_cpus[-1:]]
    assert psutil.Process().cpu_affinity() == available_cpus


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS cannot pin")
def test_cpus_sets_torch_thread_count():
    class ManyThreads:  # as torch starts on a large machine
        def __reduce__(self):
            return torch.set_num_threads, (7,)

    def count_threads(X, y, _=ManyThreads()):  # noqa: B008
        pools = re.findall(r"_threads\(\) : (\d+)", torch.__config__.parallel_info())
        return torch.get_num_threads(), "7" in pools  # MKL's is among them

    assert collect_from_runs(count_threads, cpus=psutil.Process().cpu_affinity()[:1]) == [
        (1, False)
    ]


def test_profile_matches_direct_fit_and_includes_baselines():
    flows = make_flow_stream(1500, drift=0, attack_share=0.2, random_state=0)
    train, test = np.arange(0, 1500, 2), np.arange(1, 1500, 2)
    learner = make_stream_pipeline(FlowEncoder(), ECBRSClassifier(random_state=0))
    devnet = make_stream_pipeline(FlowEncoder(), DevNet(n_epochs=2))
    result = profile(
        [learner, devnet],
        flows.X,
        flows.family,
        cv=[(train, test)],
        subsets=[1],
        labelled={"DevNet": 5},
    )
    summary = result.summary()
    assert list(summary.index[2:]) == [
        "isolation-forest",
        "nearest-neighbour",
        "pca",
        "flag-everything",
    ]
    assert summary.n_epochs.tolist() == [1, 2, 1, 1, 1, 1]
    attack_fraction = flows.y[test].mean()
    assert summary.f1["flag-everything"] == pytest.approx(
        2 * attack_fraction / (1 + attack_fraction)
    )
    learner.fit(flows.X.iloc[train], flows.y[train], flows.family[train])
    expected = roc_auc_score(flows.y[test], learner.predict_proba(flows.X.iloc[test])[:, 1])
    assert summary.roc_auc["ECBRSClassifier"] == pytest.approx(expected, abs=1e-3)

    axes = ProfileDisplay(result, clock="wall").plot("f1_by_time").figure_.axes[0]
    curve = result.epochs.query("estimator == 'DevNet'")[["wall_seconds", "f1"]]
    assert np.array_equal(axes.lines[1].get_xydata(), curve)
    plt.close()


def test_partial_fit_passes_count_as_epochs():
    epochs = profile([SGDClassifier()], X[:, :1], y, n_passes=3, **SINGLE_RUN).epochs
    model = SGDClassifier(random_state=0)
    for f1 in epochs.f1:
        model.partial_fit(X[:500, :1], y[:500], classes=[0, 1])
        assert f1 == pytest.approx(f1_score(y[500:], model.predict(X[500:, :1])))
    assert len(epochs) == 3


def test_single_class_test_split_reports_only_costs():
    options = SINGLE_RUN | {"cv": [(np.arange(500), np.arange(501, 505))]}
    with pytest.warns(UserWarning, match="only costs"):
        run = profile([GaussianNB()], X, y, **options).runs.iloc[0]
    assert (run.status, np.isnan(run.f1), run.cpu_seconds > 0) == ("finished", True, True)


def test_run_in_subprocess_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "from sklearn_cl.evaluation.profiling._subprocess import run_in_subprocess\n"
        "class Mine:\n    def __iter__(self): yield 7\n"
        "print(run_in_subprocess(zip, Mine(), 'a').yielded)\n"
    )
    output = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
    assert output == "[(7, 'a')]\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subsets": [20, 100]}, "Subsets"),
        ({"cv": "days"}, "unknown"),
        ({"cv": []}, "no split"),
        ({"attack_share": 2}, "fractions"),
        ({"labelled": {"DevNet": 30}}, "labelled"),
        ({"time_limit": float("nan")}, "time limit"),
        ({"cpus": [10**6]}, "Cannot pin"),
        ({"y": 0 * y}, "both benign"),
    ],
)
def test_profile_rejects_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        profile([GaussianNB()], X, **{"y": y} | options)
