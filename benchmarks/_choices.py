"""Leave-one-dataset-out validation of each default parameter value."""

import numpy as np
import pandas as pd
import torch
from _data import FLOWS
from skorch import NeuralNetClassifier

from sklearn_cl import BufferedForestClassifier, ECBRSClassifier
from sklearn_cl.buffers import ECBRS
from sklearn_cl.evaluation import compare
from sklearn_cl.learners import MLP

N_SEEDS, FIRST_SEED = 3, 10  # not the seeds of the results


def _make_adam_params(betas=(0.5, 0.99), eps=3e-3):
    settings = {"optimizer__betas": betas, "optimizer__eps": eps, "optimizer__fused": True}
    return {"backbone": NeuralNetClassifier(MLP, optimizer=torch.optim.Adam, lr=5e-3, **settings)}


def _make_param_grid(name, *values):
    return {str(value): {name: value} for value in values}


# The alternatives of each default. None of them is much slower.
ALTERNATIVES = {
    ECBRSClassifier: {
        "gamma": _make_param_grid("gamma", 0.1, 0.3, 0.7),
        "replay_size": _make_param_grid("replay_size", 128),
        "hidden_layer_sizes": _make_param_grid("hidden_layer_sizes", (64, 32)),
        "learning_rate": _make_param_grid("learning_rate", 2e-3, 1e-2),
        "first_passes": _make_param_grid("first_passes", 1),
        "averaging": _make_param_grid("averaging", 0.0, 0.99),
        "Adam's betas": {"torch's": _make_adam_params(betas=(0.9, 0.999))},
        "Adam's eps": {"torch's": _make_adam_params(eps=1e-8), "1e-4": _make_adam_params(eps=1e-4)},
    },
    BufferedForestClassifier: {
        "max_features": _make_param_grid("max_features", "sqrt"),
        "buffer_policy": _make_param_grid("buffer_policy", ECBRS(gamma=0.3), "cbrs"),
    },
}


def measure_choices(args):
    """Choose each setting on three datasets' validation rows, and try it on the fourth's."""
    for cls, settings in ALTERNATIVES.items():
        default = _score_on_validation_tasks(cls(), args)
        for setting, alternatives in settings.items():
            scores = {"default": default}
            scores |= {
                value: _score_on_validation_tasks(cls(**params), args)
                for value, params in alternatives.items()
            }
            costs = pd.DataFrame(
                {value: _compute_log_error(table) for value, table in scores.items()}
            )
            errors = np.exp(costs.sub(costs["default"], axis=0))  # as multiples of the default's
            for name in FLOWS:
                chosen = costs.drop(name).mean().idxmin()
                yield {
                    "learner": cls.__name__,
                    "setting": setting,
                    "left_out": name,
                    "chosen": chosen,
                    "its_errors": errors.loc[name, chosen],
                    "best_alternative_errors": errors.loc[name].drop("default").min(),
                }


def _score_on_validation_tasks(model, args):
    mean_scores = {}
    for name, dataset in FLOWS.items():
        model.set_params(buffer_size=dataset.buffer_size)
        streams = {
            name: lambda seed, d=dataset: d.make_validation_tasks(args.data, FIRST_SEED + seed)
        }
        runs = compare({"model": model}, streams, seeds=min(args.seeds, N_SEEDS))
        mean_scores[name] = runs[["roc_auc", "family_recall"]].mean()
    return pd.DataFrame(mean_scores).T


def _compute_log_error(scores):
    """Return the log of the geometric mean of both errors. The floors keep noise near 0 small."""
    return (np.log(1.0001 - scores["roc_auc"]) + np.log(1.01 - scores["family_recall"])) / 2
