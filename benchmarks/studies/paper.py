"""Reproduce the tables, figures and ablations of the ECBRS and PAPA paper.

Amalapuram, Channappayya and Tamma, "Augmented memory replay-based continual learning approaches
for network intrusion detection", NeurIPS 2023. Needs the otdd and vision extras.

python benchmarks/studies/paper.py                  # everything
python benchmarks/studies/paper.py table3 forest --datasets cicids2017 --seeds 2

Finished runs are kept in OUT/cache, so a second call resumes. Empty it after changing a learner.
"""

import argparse
import os
from pathlib import Path

import torch
from _ablations import (
    run_batch_size_ablation,
    run_buffer_size_ablation,
    run_eviction_ablation,
    run_gamma_ablation,
    run_task_order_ablation,
)
from _costs import run_paper_recipe, run_table1, run_table4, run_table5
from _figures import plot_figure1, plot_figure2, plot_figure3
from _quality import run_forest_study, run_table3
from _study import DATASETS, Study
from _task_distances import plot_figure4, run_table2

PARTS = {
    "table1": run_table1,
    "table2": run_table2,
    "table3": run_table3,
    "table4": run_table4,
    "table5": run_table5,
    "recipe": run_paper_recipe,
    "forest": run_forest_study,
    "figure1": plot_figure1,
    "figure2": plot_figure2,
    "figure3": plot_figure3,
    "figure4": plot_figure4,
    "gamma": run_gamma_ablation,
    "buffer_size": run_buffer_size_ablation,
    "batch_size": run_batch_size_ablation,
    "task_order": run_task_order_ablation,
    "victim": run_eviction_ablation,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:12} {p.__doc__}" for name, p in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", default=list(PARTS), help="by default, all")
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, help="override the defaults")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--quick", action="store_true", help="a few seconds on synthetic data")
    args = parser.parse_args()
    if unknown := [name for name in args.parts if name not in PARTS]:
        parser.error(f"unknown part {unknown[0]}; choose from {', '.join(PARTS)}")
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")
    if args.data is None and not args.quick:
        parser.error("pass --data, the directory that contains the datasets, or --quick")

    torch.set_num_threads(1)  # so that CPU times compare
    if args.quick:
        print("These results are from synthetic data, regardless of the dataset names.")
        study = Study(None, args.out / "quick", 1, args.datasets)
    else:
        study = Study(args.data, args.out, args.seeds, args.datasets)
    study.cache_directory.mkdir(parents=True, exist_ok=True)
    for name in args.parts:
        PARTS[name](study)


if __name__ == "__main__":
    main()
