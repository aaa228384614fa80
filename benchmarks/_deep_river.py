"""Print deep-river's rows a second. It needs an older river, so it runs in a process of its own."""

import sys
from time import perf_counter

import pandas as pd
import torch
from deep_river.classification import Classifier
from river import evaluate, metrics
from torch import nn

torch.set_num_threads(1)
X = pd.read_csv(sys.stdin)
y = X.pop("label")
rows = list(zip(X.to_dict("records"), (y == 1).tolist(), strict=True))
layers = nn.Linear(X.shape[1], 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 2)
model = Classifier(nn.Sequential(*layers), "cross_entropy", "adam", is_class_incremental=True)
evaluate.progressive_val_score(rows[:200], model, metrics.Accuracy())
start = perf_counter()
evaluate.progressive_val_score(rows[200:], model, metrics.Accuracy())
print(len(rows[200:]) / (perf_counter() - start))
