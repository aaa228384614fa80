"""The peers' side of the benchmarks: river's loop and a bare torch loop."""

import numpy as np
import pandas as pd
import torch
from river import evaluate, metrics
from torch.nn.functional import cross_entropy


def iter_dict_rows(flows):
    """Return rows for ARFClassifier: one-hot, on which it is several times faster than on text."""
    table = pd.get_dummies(flows.X, dtype=float).fillna(-1).clip(-1e15, 1e15)
    for start in range(0, len(table), 10_000):
        block = slice(start, start + 10_000)
        yield from zip(table[block].to_dict("records"), (flows.y[block] == 1).tolist(), strict=True)


def score_with_river(model, rows, delay=0):
    """Return the rows' scores from river's own loop. Those before any label have none."""
    scores = []

    class Recorder(metrics.ROCAUC):
        def update(self, y_true, y_pred, w=1.0):
            scores.append(y_pred.get(True, 0.0))

    evaluate.progressive_val_score(rows, model, Recorder(), delay=delay + 1)
    return np.array(scores)


def run_torch_steps(module, optimizer, X, y, batches):
    """Take one optimizer step on each batch of row indices. `X` is already scaled."""
    X, y = torch.as_tensor(X), torch.as_tensor(y)
    for rows in batches:
        optimizer.zero_grad()
        cross_entropy(module(X[rows]), y[rows]).backward()
        optimizer.step()
