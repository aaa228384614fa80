"""Buffer evictions (Figure 1) and the virtual steps of MIR (Figures 2 and 3)."""

import numpy as np
from _study import make_subplots
from scipy.stats import kurtosis
from sklearn.manifold import TSNE

from sklearn_cl import MIRClassifier
from sklearn_cl.buffers import CBRS, ECBRS
from sklearn_cl.evaluation import evaluate_tasks

# Rows of each family in the stream of Figure 1.
STREAM_COUNTS = {
    "benign": 90_000,
    "attack 1": 900,
    "attack 2": 2500,
    "attack 3": 6000,
    "attack 4": 20_000,
}
N_RECORDED_WEIGHTS = 500  # weights recorded per step; bounds memory use
MAX_EMBEDDED_STEPS = 250  # maximum steps embedded by t-SNE; bounds its run time


def plot_figure1(study):
    """The evictions when ten rows of a new family enter a buffer of five equal families."""
    names = [*STREAM_COUNTS, "new"]
    figure, ((stream_ax, *axes),) = make_subplots(1, 3, (3.4, 2.6), sharey=True)
    stream_ax.barh(names, [*STREAM_COUNTS.values(), 10], color="0.6", log=True)
    stream_ax.set(title="The stream", xlabel="rows seen")
    stream_ax.invert_yaxis()
    for ax, policy in zip(axes, [CBRS(), ECBRS(gamma=0.1, full_when="largest")], strict=True):
        policy.start(size=1000, random_state=0).place(np.repeat(range(5), 200), benign=0)
        policy.n_seen_ = list(STREAM_COUNTS.values())
        policy.place([5] * 10, benign=0)
        change = np.array([len(slots) for slots in policy.slots_]) - ([200] * 5 + [0])
        ax.bar_label(ax.barh(names, change, color=np.where(change < 0, "C3", "C2")), padding=2)
        ax.set(title=type(policy).__name__, xlabel="slots lost and gained", xlim=(-13, 13))
    study.save_figure("figure1", figure)


class RecordingMIR(MIRClassifier):
    """MIR that records a random subset of its weights, and their virtual step."""

    def start(self):
        super().start()
        self.recorded_indices_ = np.random.default_rng(0).choice(
            len(self.network_.weights), N_RECORDED_WEIGHTS
        )
        self.records_ = []

    def virtual_step(self, rows):
        step = super().virtual_step(rows)
        self.records_.append(
            [v[self.recorded_indices_].numpy() for v in (self.network_.weights, step)]
        )
        return step


def record_virtual_steps(tasks, buffer_size):
    """Return the weights and the virtual steps, each of shape (n_steps, N_RECORDED_WEIGHTS)."""
    model = RecordingMIR(buffer_size=buffer_size, random_state=0)
    return np.stack(evaluate_tasks(model, tasks).estimator.records_, axis=1)


def record_runs(study):
    names = study.select_datasets("cicids2017", "nsl-kdd", "cifar10")
    return {
        n: study.cache_function(record_virtual_steps)(
            study.make_tasks(n, 0), study.get_buffer_size(n)
        )
        for n in names
    }


def plot_figure2(study):
    """The real and the virtual weights of MIR, embedded by t-SNE."""
    runs = record_runs(study)
    figure, axes = make_subplots(1, len(runs), (3.4, 3.2))
    for ax, (name, (weights, steps)) in zip(axes.flat, runs.items(), strict=True):
        subsample = slice(None, None, 1 + len(weights) // MAX_EMBEDDED_STEPS)
        points = np.concatenate([weights[subsample], (weights + steps)[subsample]])
        embedding = TSNE(perplexity=min(30, len(points) / 4), random_state=0).fit_transform(points)
        real, virtual = np.split(embedding, 2)
        ax.scatter(*real.T, s=30, label="real")
        ax.scatter(*virtual.T, s=4, label="virtual")
        lengths = np.linalg.norm([steps[:-1], np.diff(weights, axis=0)], axis=2)
        ratio = np.median(lengths[0] / lengths[1])
        ax.set(title=name, xlabel=f"virtual step / real step: {ratio:.3f}", xticks=[], yticks=[])
    axes[0, 0].legend()
    study.save_figure("figure2", figure)


def plot_figure3(study):
    """The virtual step of three random weights, over a whole run."""
    runs = record_runs(study)
    figure, axes = make_subplots(1, len(runs), (3.4, 2.8))
    for ax, (name, (_, steps)) in zip(axes.flat, runs.items(), strict=True):
        steps = steps[:, steps.std(axis=0) > 0].astype(float)
        steps /= steps.std(axis=0)
        ax.hist(steps[:, :3], bins=40, histtype="step", log=True)
        ax.set(title=f"{name}: excess kurtosis {np.median(kurtosis(steps)):.0f}")
        ax.set(xlabel="virtual step, in standard deviations", ylabel="steps")
    study.save_figure("figure3", figure)
