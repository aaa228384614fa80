"""Save a small model of every type, with its outputs, for later releases to load.

Run it once for each new format: python tests/persistence/make_fixtures.py
It writes format_N.zip. Only the release that introduced a format may create its archive.
The rows are synthetic.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone, is_outlier_detector
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetClassifier
from skorch.callbacks import GradientNormClipping
from torch import nn

import sklearn_cl
from sklearn_cl import anomaly, learners, load, save
from sklearn_cl.buffers import BufferPolicy
from sklearn_cl.compat import to_river
from sklearn_cl.datasets import Flows, read_flows
from sklearn_cl.persistence._migrations import VERSION
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

NUMERIC_COLUMNS = ["duration", "src_bytes", "dst_bytes", "packets"]
SMALL_PARAMS = {
    "random_state": 0,
    "buffer_size": 60,
    "batch_size": 32,
    "hidden_layer_sizes": (8,),
    "n_estimators": 5,
    "max_rows": 100,
    "n_epochs": 2,
    "steps_per_epoch": 5,
    "warm_up_size": 64,
    "window": 4,
    "hidden_size": 4,
    "n_subsets": 5,
}
CLASSIFIERS = "AGEM BufferedForest CBRS ECBRS EWC GEM GSS MIR Neural PAPA Replay SI"
DETECTORS = "DevNet MOGAAL OmniAnomaly PCAReconstruction REPEN SOGAAL"
COMMANDS = {
    1: [
        "first.csv --model command-forest.model --buffer-size 60 --false-alarm-rate 0.05",
        "second.csv --model command-forest.model",
        "first.csv --model command-network.model --method ecbrs --buffer-size 60",
        "unlabelled.csv --model command-detector.model --buffer-size 60",
    ],
    2: [
        "unlabelled.csv --model command.model",
        "unlabelled.csv --model command.model --false-alarm-rate 0.05",
    ],
    3: [
        "unlabelled.csv --model command.model",
        "unlabelled.csv --model command.model --false-alarm-rate 0.05",
    ],
}


# User-defined classes, written as the manual of 0.1 describes. The released archives reference
# these classes and their parameters by name, so neither can be renamed.
class Shallow(nn.Sequential):
    def __init__(self, n_features=4, n_outputs=2):
        super().__init__(nn.Linear(n_features, 6), nn.ReLU(), nn.Linear(6, n_outputs))


class OwnFamily(BufferPolicy):
    def __init__(self, *, keenness=0.5):
        self.keenness = keenness

    def choose_slot(self, family, chance):
        return self.resample(family, chance) if self.slots_[family] else 0


@learners.estimator
class CountingClassifier(learners.BaseReplayClassifier):
    step: int = 2

    def start(self):
        super().start()
        self.count_ = np.zeros(1)

    def retrieve(self, rows):
        self.count_ += self.step
        return super().retrieve(rows)


TRUSTED = [Shallow, OwnFamily, CountingClassifier]


def make_rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    family = rng.choice(["benign", "dos", "scan"], n_rows, p=[0.7, 0.2, 0.1])
    level = 2 + 3 * (family[:, None] == np.array(["-", "dos", "scan", "dos"]))
    rows = pd.DataFrame(rng.lognormal(level, 0.8).round(1), columns=NUMERIC_COLUMNS)
    return rows.assign(proto=rng.choice(["tcp", "udp"], n_rows), label=family)


def make_small_estimator(name, **overrides):
    cls = getattr(learners, name, None) or getattr(anomaly, name)
    return cls(
        **{key: SMALL_PARAMS[key] for key in SMALL_PARAMS.keys() & cls().get_params().keys()}
        | overrides
    )


def prepend_encoder(estimator):
    return make_stream_pipeline(FlowEncoder(), estimator)


def make_estimators():
    """Return the models to fit. Those whose names end in "encoded" also get the text column."""
    torch.manual_seed(0)
    forest, network = (
        make_small_estimator("BufferedForestClassifier"),
        make_small_estimator("ECBRSClassifier"),
    )
    backbones = {
        "class": NeuralNetClassifier(
            Shallow, optimizer=torch.optim.RMSprop, callbacks=[GradientNormClipping(1.0)]
        ),
        "instance": NeuralNetClassifier(Shallow(), optimizer__momentum=0.9),
        "layers": NeuralNetClassifier(
            nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(0.1), nn.Linear(6, 2))
        ),
    }
    common_params = {"buffer_size": 60, "batch_size": 32, "random_state": 0}
    format_2_models = {}
    if VERSION >= 2:
        format_2_models["neighbours"] = make_small_estimator("NearestNeighborDetector")
        format_2_models["semi-supervised"] = make_small_estimator(
            "SemiSupervisedClassifier", estimator=forest
        )
    return format_2_models | {
        **{name.lower(): make_small_estimator(f"{name}Classifier") for name in CLASSIFIERS.split()},
        **{name.lower(): make_small_estimator(name) for name in DETECTORS.split()},
        **{
            f"backbone-{name}": learners.ECBRSClassifier(backbone=backbone, **common_params)
            for name, backbone in backbones.items()
        },
        "collector": make_small_estimator("BufferCollector"),
        "ring": make_small_estimator("ReplayClassifier", buffer_policy="ring"),
        "no-buffer": make_small_estimator("ReplayClassifier", buffer_size=0),
        "no-buffer-forest": make_small_estimator("BufferedForestClassifier", buffer_size=0),
        "own-policy": make_small_estimator("ReplayClassifier", buffer_policy=OwnFamily()),
        "own-learner": CountingClassifier(hidden_layer_sizes=(8,), **common_params),
        "multiclass": network,
        "multiclass-forest": forest,
        "alarm": learners.AlarmClassifier(network, false_alarm_rate=0.05),
        "alarm-forest-encoded": prepend_encoder(
            learners.AlarmClassifier(forest, false_alarm_rate=0.05)
        ),
        "network-encoded": prepend_encoder(network),
        "detector-encoded": prepend_encoder(make_small_estimator("REPEN", n_components=8)),
        "scaled": make_stream_pipeline(StandardScaler(), network),
        "plain-pipeline": make_pipeline(StandardScaler(), forest),
    }


def select_features(name, rows):
    has_encoder = name.endswith("encoded") or name.startswith("command")
    return rows.drop(columns="label") if has_encoder else rows[NUMERIC_COLUMNS]


def is_monitor(model):
    return type(model).__name__ == "Monitor"


def to_flows(name, rows):
    """Convert rows to Flows. The model named "monitor" also gets hosts and times."""
    X, family = rows.drop(columns="label"), rows["label"].to_numpy(object)
    y = (family != "benign").astype(int)
    if name != "monitor":
        return Flows(X=X, y=y, family=family)
    with TemporaryDirectory() as directory:
        row_indices = np.arange(len(rows))
        rows.assign(
            timestamp=pd.Timestamp("2024-05-06") + pd.to_timedelta(row_indices, "s"),
            src_ip=[f"192.0.2.{n % 7}" for n in row_indices],
            dst_ip=[f"198.51.100.{n % 5}" for n in row_indices],
            label=rows["label"].where(row_indices % 3 > 0),
        ).to_csv(f"{directory}/flows.csv", index=False)
        return read_flows(f"{directory}/flows.csv")


def train_model(name, model, rows):
    if is_monitor(model):
        model.learn(to_flows(name, rows))
        return
    X, family = select_features(name, rows), rows["label"].to_numpy(str)
    y = family if name.startswith("multiclass") else (family != "benign").astype(int)
    if name.startswith("river"):
        for x, label in zip(X.to_dict("records"), y.tolist(), strict=True):
            model.learn_one(x) if "detector" in name else model.learn_one(x, label)
    elif name == "plain-pipeline":
        model.fit(X, y)
    elif is_outlier_detector(model):
        model.partial_fit(X, y)
    else:
        model.partial_fit(X, y, family=family)


def compute_outputs(name, model, rows):
    """Return a model's outputs for `rows` and a summary of its state, as JSON values."""
    if is_monitor(model):
        scored = model.score(to_flows(name, rows))
        return {
            "scores": scored["score"].tolist(),
            "predictions": scored["alarm"].tolist(),
            "ids": scored["id"].tolist(),
            "n_samples_seen": int(model.n_samples_seen_),
        }
    X = select_features(name, rows)
    if name.startswith("river"):
        rows = X.to_dict("records")
        if "detector" in name:
            return {"scores": [model.score_one(x) for x in rows]}
        return {"scores": [model.predict_proba_one(x).get(1, 0.0) for x in rows]}
    outputs = {}
    if name != "collector":
        score = model.score_samples if is_outlier_detector(model) else model.predict_proba
        outputs = {"scores": score(X).tolist(), "predictions": model.predict(X).tolist()}
    learner = model[-1] if hasattr(model, "steps") else model
    learner = getattr(learner, "estimator_", learner)
    if hasattr(learner, "buffer_"):
        outputs["buffer"] = float(learner.buffer_.X.sum(dtype=float))
    if hasattr(learner, "buffer_contents") and hasattr(learner, "buffer_"):
        contents = learner.buffer_contents()
        outputs["families"] = contents[["family", "seen", "stored"]].astype(str).to_numpy().tolist()
    return outputs | {"n_samples_seen": int(learner.n_samples_seen_)}


def save_estimators(directory, first_rows, second_rows):
    models = {name: clone(model) for name, model in make_estimators().items()}
    for name, model in models.items():
        train_model(name, model, first_rows)
        if hasattr(model, "end_task"):
            model.end_task()
        train_model(name, model, second_rows)
    adapters = {
        "river-network": (to_river(make_small_estimator("ECBRSClassifier")), 150),
        "river-forest-encoded": (
            to_river(prepend_encoder(make_small_estimator("BufferedForestClassifier"))),
            200,
        ),
        "river-detector-encoded": (
            to_river(prepend_encoder(make_small_estimator("PCAReconstruction"))),
            200,
        ),
        "river-waiting": (to_river(make_small_estimator("ECBRSClassifier")), 10),
    }
    for name, (adapter, n_rows) in adapters.items():
        train_model(name, adapter, first_rows[:n_rows])
        models[name] = adapter
    if VERSION >= 2:
        monitor = models["monitor"] = sklearn_cl.Monitor(false_alarm_rate=0.05, random_state=0)
        train_model("monitor", monitor, first_rows)
        monitor.teach(dict(zip(monitor.review(2)["id"], ["benign", "scan"], strict=True)))
    for name, model in models.items():
        save(model, directory / f"{name}.model")
    save(
        prepend_encoder(learners.AlarmClassifier(make_small_estimator("ECBRSClassifier"))),
        directory / "unfitted.saved",
    )


def run_commands(directory, first_rows, second_rows):
    """Write model files with `sklearn-cl learn`, with metadata and earlier versions."""
    first_rows.to_csv(directory / "first.csv", index=False)
    second_rows.to_csv(directory / "second.csv", index=False)
    first_rows.drop(columns="label").to_csv(directory / "unlabelled.csv", index=False)
    for arguments in COMMANDS[VERSION]:
        command = [sys.executable, "-P", "-m", "sklearn_cl", "learn", *arguments.split()]
        subprocess.run(command, cwd=directory, check=True)


def main():
    first_rows, second_rows, test_rows = make_rows(300, 0), make_rows(150, 1), make_rows(40, 2)
    with TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        save_estimators(directory, first_rows, second_rows)
        run_commands(directory, first_rows, second_rows)
        test_rows.to_csv(directory / "later.csv", index=False)
        outputs = {
            path.stem: compute_outputs(path.stem, load(path, trusted=TRUSTED), test_rows)
            for path in sorted(directory.glob("*.model"))
        }
        (directory / "answers.json").write_text(json.dumps(outputs))
        for lock in directory.glob(".*.lock"):
            lock.unlink()
        print(shutil.make_archive(Path(__file__).with_name(f"format_{VERSION}"), "zip", directory))
        print(f"{len(outputs)} models, saved by {sklearn_cl.__file__}")


if __name__ == "__main__":
    main()
