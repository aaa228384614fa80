"""Speed beside the peers. The jobs of each ratio alternate, and each one's minimum counts."""

import subprocess
import sys
from functools import partial
from time import perf_counter

import numpy as np
import torch
from _data import FLOWS
from _peers import run_torch_steps
from sklearn.preprocessing import minmax_scale
from skorch import NeuralNetClassifier

from sklearn_cl import ECBRSClassifier
from sklearn_cl.evaluation import grid_search
from sklearn_cl.learners import MLP

NSL_KDD = FLOWS["nsl-kdd"]
PAPER_LAYERS = (100, 250, 500, 150, 50)


def measure_min_seconds(jobs, repeats):
    seconds = dict.fromkeys(jobs, np.inf)
    for _ in range(repeats):
        for name, job in jobs.items():
            start = perf_counter()
            job()
            seconds[name] = min(seconds[name], perf_counter() - start)
    return seconds


def make_learner():
    return ECBRSClassifier(buffer_size=NSL_KDD.buffer_size, random_state=0)


def measure_training(args):
    X, y, family = NSL_KDD.make_tasks(args.data, 0).train()
    scaled, n_steps = minmax_scale(X), make_learner().fit(X, y, family=family).n_steps_
    n_chunks = 1 if args.quick else 10  # of 1,000 rows; each costs run_paper_recipe the same

    def run_bare_loop():
        module = MLP(X.shape[1], 2)
        optimizer = torch.optim.Adam(module.parameters(), 5e-3, fused=True)
        run_torch_steps(module, optimizer, scaled, y, torch.randint(len(y), (n_steps, 128 + 256)))

    def run_paper_recipe():
        module = MLP(X.shape[1], 2, PAPER_LAYERS, layer_norm=False)
        batches = torch.randint(len(y), (n_chunks, 2, 500 + 500)).repeat(1, 5, 1).flatten(0, 1)
        run_torch_steps(module, torch.optim.RMSprop(module.parameters(), 1e-3), scaled, y, batches)

    jobs = {
        "ours": lambda: make_learner().fit(X, y, family=family),
        "bare": run_bare_loop,
        "recipe": run_paper_recipe,
    }
    seconds = measure_min_seconds(jobs, 1 if args.quick else 3)
    ours = len(y) / seconds["ours"]
    for peer, n_rows in (("recipe", 1000 * n_chunks), ("bare", len(y))):
        yield _make_ratio_record("fit", ours, peer, n_rows / seconds[peer])


def measure_prediction(args):
    X, y, _ = NSL_KDD.make_tasks(args.data, 0).train()
    model = make_learner().fit(X[:5000], y[:5000])
    module, rows = model.backbone_.module_, torch.from_numpy(X)
    jobs = {
        "ours": lambda: model.predict_proba(X),
        "bare, in blocks of 1,024": torch.no_grad()(lambda: [module(b) for b in rows.split(1024)]),
        "bare, all at once": torch.no_grad()(lambda: module(rows)),
    }
    seconds = measure_min_seconds(jobs, 5)
    for peer in list(jobs)[1:]:
        yield _make_ratio_record(
            "predict_proba", len(X) / seconds["ours"], peer, len(X) / seconds[peer]
        )


def measure_two_cores(args):
    X, y, family = NSL_KDD.make_tasks(args.data, 0).train()
    grid = {"gamma": [0.1, 0.3], "buffer_size": [500, 2000]}

    def run_search(n_jobs, n_rows=60_000):
        rows = slice(n_rows)
        grid_search(
            make_learner(), grid, X[rows], y[rows], family=family[rows], n_jobs=n_jobs, refit=False
        )

    for n_jobs in (1, 2):
        run_search(n_jobs, 2000)  # so that starting the workers and importing torch are not timed
    seconds = measure_min_seconds({1: lambda: run_search(1), 2: lambda: run_search(2)}, 3)
    yield {"ours": "grid search, two jobs", "peer": "one job", "ratio": seconds[1] / seconds[2]}

    fit = {"fit": lambda: make_learner().fit(X, y, family=family)}
    idle = measure_min_seconds(fit, 3)["fit"]
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            busy = measure_min_seconds(fit, 3)["fit"]
        finally:
            busy_process.kill()
    yield _make_ratio_record("fit beside a busy process", len(y) / busy, "fit alone", len(y) / idle)


class HalfPrecisionMLP(MLP):
    def forward(self, X):
        with torch.autocast(X.device.type, torch.bfloat16):
            return super().forward(X).float()


def measure_bfloat16(args):
    X, y, _ = NSL_KDD.make_tasks(args.data, 0).train()
    X, y, jobs = X[:512], y[:512], {}
    for name, module in {"float32": MLP, "bfloat16": HalfPrecisionMLP}.items():
        backbone = NeuralNetClassifier(module, module__hidden_layer_sizes=PAPER_LAYERS)
        jobs[name] = partial(ECBRSClassifier(backbone=backbone, first_passes=1).fit, X, y)
    seconds = measure_min_seconds(jobs, 2)
    yield _make_ratio_record(
        "bfloat16", len(y) / seconds["bfloat16"], "float32", len(y) / seconds["float32"]
    )


def _make_ratio_record(ours, our_speed, peer, peer_speed):
    return {
        "ours": ours,
        "rows_per_s": round(our_speed),
        "peer": peer,
        "peer_rows_per_s": round(peer_speed),
        "ratio": our_speed / peer_speed,
    }
