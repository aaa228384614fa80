"""The detection quality of each method: Table 3, and the forest study."""

import pandas as pd
from _study import DATASETS, METHODS, QUALITY_METRICS, make_subplots

from sklearn_cl import BufferedForestClassifier
from sklearn_cl.buffers import ECBRS
from sklearn_cl.evaluation import FamilyRecallDisplay, evaluate_tasks

COMPARED_PAIRS = [
    ("ECBRS", "CBRS"),
    ("MIR + ECBRS", "MIR"),
    ("MIR + ECBRS", "ECBRS"),  # ECBRS retrieves at random, so it is the control
    ("PAPA", "ECBRS"),
    ("PAPA", "MIR + ECBRS"),
    ("Forest + ECBRS", "ECBRS"),
]
# The paper's forest: best splits, and refitted on every task regardless of its size.
BREIMAN_PARAMS = {"splitter": "best", "max_features": "sqrt", "large_call": 1}


def run_table3(study):
    """Every method on every dataset, and the differences that the paper's claims depend on."""
    runs = pd.concat(
        study.compare_estimators(study.make_estimators(name, METHODS), name)
        for name in study.select_datasets(*DATASETS)
    )
    study.report_runs("table3", runs)
    # The seed also determines the task split, so differences are paired by seed.
    scores = runs.set_index(["estimator", "dataset", "seed"])[QUALITY_METRICS].sort_index()
    gains = [
        (scores.loc[a] - scores.loc[b]).assign(pair=f"{a} less {b}") for a, b in COMPARED_PAIRS
    ]
    study.report_runs("table3_differences", pd.concat(gains).reset_index(), by="pair")


def compute_recall_history(estimator, tasks):
    return evaluate_tasks(estimator, tasks, track=True).recall_history


def run_forest_study(study):
    """Forgetting of a forest without a buffer and with each policy, and of the networks."""
    for name in study.select_datasets("cicids2017"):
        size = study.get_buffer_size(name)
        ecbrs_params = {"buffer_size": size, "buffer_policy": ECBRS(full_when="largest")}
        forests = {
            "Forest alone": {"buffer_size": 0},
            "Forest + reservoir": {"buffer_size": size, "buffer_policy": "reservoir"},
            "Forest + CBRS": {"buffer_size": size, "buffer_policy": "cbrs"},
            "Forest + ECBRS": ecbrs_params,
            "Breiman alone": {"buffer_size": 0, **BREIMAN_PARAMS},
            "Breiman + ECBRS": ecbrs_params | BREIMAN_PARAMS,
        }
        estimators = {
            title: BufferedForestClassifier(**params) for title, params in forests.items()
        }
        estimators |= study.make_estimators(name, ["No memory", "CBRS", "ECBRS"])
        study.report_runs(f"forest_{name}", study.compare_estimators(estimators, name))

        methods_by_title = {title: title for title in list(forests)[:4]}
        methods_by_title |= {"Network alone": "No memory", "Network + ECBRS": "ECBRS"}
        figure, axes = make_subplots(3, 2, (6.5, 3.6))
        for ax, (title, method) in zip(axes.flat, methods_by_title.items(), strict=True):
            model = estimators[method].set_params(random_state=0)
            FamilyRecallDisplay(
                study.cache_function(compute_recall_history)(model, study.make_tasks(name, 0))
            ).plot(ax)
            ax.set_title(title)
        study.save_figure(f"forest_{name}", figure)
