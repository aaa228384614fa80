"""The distance between tasks: Table 2 and Figure 4."""

from dataclasses import replace

import numpy as np
import pandas as pd
from _costs import scale_min_max
from _images import IMAGES
from _study import DATASETS, make_subplots
from sklearn.datasets import load_digits

from sklearn_cl import MIRClassifier
from sklearn_cl.datasets import Images
from sklearn_cl.evaluation import otdd, task_distances

TASK_ROWS = 140  # for both digits and CIFAR, so that all tasks have the same step count


def run_table2(study):
    """The mean OTDD between consecutive tasks, on columns or pixels in [0, 1]."""
    records = []
    for name in study.select_datasets(*DATASETS):
        for seed in range(study.n_seeds):
            if name in IMAGES:
                tasks = IMAGES[name].make_tasks(
                    IMAGES[name].load_images(study.data_directory), seed
                )
            else:
                tasks = scale_min_max(study.make_tasks(name, seed))
            distances = study.cache_function(task_distances)(tasks, max_rows=1000)
            # The OTDD authors' code reports about half the square of the distance.
            means = {"otdd": distances.mean(), "half_square": (distances**2 / 2).mean()}
            records.append({"dataset": name, "tasks": len(tasks), "seed": seed, **means})
    study.report_runs("table2", pd.DataFrame(records), ["otdd", "half_square"], by="tasks")


def make_image_sequences(data_directory):
    """Return nine tasks of digits, nine of CIFAR-10, and nine that alternate between them."""
    dataset, digits = IMAGES["cifar10"], load_digits()
    cifar = dataset.load_images(data_directory)
    zoom = cifar.X.shape[-1] // 8
    upsampled = np.kron(digits.images[:, None] / 16, np.ones((3, zoom, zoom)))
    sequences = {}
    for name, images in {"digits": Images(upsampled, digits.target), "CIFAR-10": cifar}.items():
        tasks = dataset.make_tasks(images, seed=0, attack_ratio=0.1)
        tasks = replace(tasks, train_rows=[rows[:TASK_ROWS] for rows in tasks.train_rows])
        sequences[name] = [tasks.train(task)[:2] for task in range(len(tasks))]
    pairs = enumerate(zip(*sequences.values(), strict=True))
    return sequences | {"taking turns": [pair[task % 2] for task, pair in pairs]}


def plot_figure4(study):
    """Task distance and the change of MIR's weights per task. Digits replace MNIST."""
    records = []
    for name, tasks in make_image_sequences(study.data_directory).items():
        model = MIRClassifier(
            buffer_size=500, learning_rate=1e-3, batch_size=32, replay_size=32, first_passes=1
        ).set_params(scaling=None, random_state=0)
        model.partial_fit(*tasks[0])
        for task in range(1, len(tasks)):
            previous_weights = model.network_.weights.clone()
            weight_change = (
                (model.partial_fit(*tasks[task]).network_.weights - previous_weights)
                .norm(p=1)
                .item()
            )
            records.append((name, task + 1, otdd(*tasks[task - 1], *tasks[task]), weight_change))
    table = pd.DataFrame(records, columns=["sequence", "task", "otdd", "moved"])
    table.to_csv(study.output_directory / "figure4.csv", index=False)
    figure, axes = make_subplots(1, 2, (4.5, 3.5))
    labels = {"otdd": "OTDD from the task before", "moved": "L1 norm of the weights' change"}
    for ax, (column, label) in zip(axes.flat, labels.items(), strict=True):
        table.pivot(index="task", columns="sequence", values=column).plot(
            ax=ax, marker="o", legend=False
        )
        ax.set(ylabel=label, ylim=(0, None))
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    study.save_figure("figure4", figure)
