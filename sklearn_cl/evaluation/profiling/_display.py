"""Plots of a `ProfileResult`."""

from typing import Any, Self

import matplotlib as mpl
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from .._displays import LITERAL_TEXT_PROPERTIES, format_display_name
from ._profile import FLAG_EVERYTHING
from ._result import ProfileResult

# Each plot kind's table, x column, y column and title. {clock} is cpu or wall.
PLOT_SPECS = {
    "f1_by_epoch": ("epochs", "epoch", "f1", "F1 by epoch"),
    "f1_by_time": ("epochs", "{clock}_seconds", "f1", "F1 by training time"),
    "cost": ("summary", "{clock}_seconds", "roc_auc", "Detection against cost"),
    "resident_memory": ("memory", "{clock}_seconds", "resident_mb", "Resident memory"),
    "virtual_memory": ("memory", "{clock}_seconds", "virtual_mb", "Virtual memory"),
    "memory_by_size": ("runs", "subset", "peak_mb", "Peak memory by size"),
    "f1_by_size": ("runs", "subset", "f1", "F1 by size"),
    "near_best_by_size": ("runs", "subset", "near_best_{clock}_seconds", "To within 5% of best F1"),
    "time_by_size": ("runs", "subset", "{clock}_seconds", "Training time by size"),
}
AXIS_LABELS = {"f1": "F1", "roc_auc": "ROC-AUC", "epoch": "epoch", "subset": "training rows used"}
CLOCK_LABELS = {"cpu": "CPU seconds", "wall": "wall-clock seconds"}
MARKERS = "os^Dv<>PX"


class ProfileDisplay:
    """Plots of learning curves, memory traces, scaling, and detection quality against cost.

    Curves show the last split, and a dotted line marks each one's best F1. The cost plot shows
    means over the splits. The "flag-everything" baseline is a dashed line.

    Parameters
    ----------
    result : ProfileResult
        From :func:`profile`.
    clock : {"cpu", "wall"}, default="cpu"
        Which time to show. CPU time is summed over threads, and other programs hardly affect it.

    Attributes
    ----------
    figure_ : matplotlib Figure
        The most recently drawn figure.
    kinds : tuple of str
        The kinds of figure that :meth:`plot` draws.

    Examples
    --------
    >>> runs = {"estimator": ["a", "b"], "subset": 1, "status": "finished"}
    >>> runs = pd.DataFrame(runs | {"roc_auc": [0.9, 0.8], "cpu_seconds": [5, 0.1]})
    >>> display = ProfileDisplay(ProfileResult(runs, pd.DataFrame(), pd.DataFrame()))
    >>> display.plot("cost").figure_.axes[0].get_xlabel()
    'CPU seconds of training'
    """

    kinds = tuple(PLOT_SPECS)

    def __init__(self, result: ProfileResult, *, clock: str = "cpu") -> None:
        self.result = result
        self.clock = clock

    def plot(self, kind: str | None = None, ax: Axes | None = None) -> Self:
        """Draw one kind of plot, or a grid of all nine. With one subset, the grid has six.

        Parameters
        ----------
        kind : str, default=None
            "f1_by_epoch", "f1_by_time", "cost", "resident_memory", "virtual_memory",
            "memory_by_size", "f1_by_size", "near_best_by_size" or "time_by_size".
        ax : matplotlib Axes, default=None
            The axes for one kind, drawn without a legend. By default, a new figure with a legend.

        Returns
        -------
        ProfileDisplay
            The display.
        """
        if kind not in PLOT_SPECS and not (kind is None and ax is None):
            raise ValueError(f"kind={kind!r} is unknown. Choose from {', '.join(PLOT_SPECS)}.")
        if self.clock not in CLOCK_LABELS:
            raise ValueError(f"clock={self.clock!r} is unknown. Pass 'cpu' or 'wall'.")
        if kind and ax:
            self.figure_ = ax.figure
            self._draw_plot(kind, ax)
            return self
        has_multiple_subsets = self.result.runs["subset"].nunique() > 1
        kinds = [kind] if kind else list(PLOT_SPECS)[: 9 if has_multiple_subsets else 6]
        n_rows, n_columns = (1, 1) if kind else (len(kinds) // 3, 3)
        figure_size = (7, 4.8) if kind else (12, 0.7 + 3.1 * n_rows)
        self.figure_, axes = plt.subplots(
            n_rows, n_columns, figsize=figure_size, layout="constrained", squeeze=False
        )
        for plot_kind, subplot in zip(kinds, axes.flat, strict=True):
            self._draw_plot(plot_kind, subplot)
        handles = [Line2D([], [], **style) for style in self._get_line_styles().values()]
        legend = self.figure_.legend(
            handles,
            self._get_legend_labels(),
            loc="outside lower center",
            ncols=2 + n_columns,
            frameon=False,
        )
        plt.setp(legend.get_texts(), **LITERAL_TEXT_PROPERTIES)
        return self

    def _get_line_styles(self) -> dict[str, dict[str, Any]]:
        styles: dict[str, dict[str, Any]] = {}
        for index, name in enumerate(self.result.runs["estimator"].unique()):
            color = mpl.colormaps["tab10"](index % 10)
            styles[name] = {"color": color, "marker": MARKERS[index % len(MARKERS)], "ms": 4}
            if name == FLAG_EVERYTHING:
                styles[name] = {"color": "black", "linestyle": "--", "linewidth": 1}
        return styles

    def _get_legend_labels(self) -> list[str]:
        """Return each estimator's name, followed by any run status other than "finished"."""
        labels = []
        for name, status in self.result.runs.groupby("estimator", sort=False)["status"]:
            abnormal_statuses = ", ".join(status[status != "finished"].unique())
            labels.append(
                format_display_name(name) + (f" ({abnormal_statuses})" if abnormal_statuses else "")
            )
        return labels

    def _get_plot_data(self, table_name: str) -> pd.DataFrame:
        if table_name == "summary":
            return self.result.summary().reset_index()
        runs, table = self.result.runs, getattr(self.result, table_name)
        table = table[table["split"] == runs["split"].max()]
        if table_name == "runs":
            return table.sort_values("subset")
        return table[table["subset"] == runs["subset"].max()]

    def _draw_plot(self, kind: str, ax: Axes) -> None:
        table_name, x, y, title = (part.format(clock=self.clock) for part in PLOT_SPECS[kind])
        self._draw_curves(ax, table_name, x, y)
        ax.set_title(title, fontsize="medium")
        ax.grid(alpha=0.2)
        self._label_axes(ax, table_name, x, y)

    def _draw_curves(self, ax: Axes, table_name: str, x: str, y: str) -> None:
        table = self._get_plot_data(table_name).dropna(subset=[x, y])
        # Runs differ a hundredfold in length, so time is on a log scale.
        table = table[(table[[x, y]].filter(like="seconds") > 0).all(axis=1)]
        for name, style in self._get_line_styles().items():
            points = table[table["estimator"] == name]
            if points.empty:
                continue
            grows_with_rows = y == "peak_mb" and len(points) > 1
            if name == FLAG_EVERYTHING and not grows_with_rows:  # a horizontal baseline
                if not y.endswith("seconds"):
                    ax.axhline(points[y].max(), **style)
                continue
            if table_name == "memory":
                style["markevery"] = [-1]
            elif table_name != "runs":
                style["ms"] = 8 if len(points) == 1 else 2.5
            ax.plot(points[x], points[y], **style)
            if table_name == "epochs" and len(points) > 1:
                ax.axvline(points[x][points[y].idxmax()], color=style["color"], ls=":", lw=1)

    def _label_axes(self, ax: Axes, table_name: str, x: str, y: str) -> None:
        activity = "the run, scoring included" if table_name == "memory" else "training"
        time_label = f"{CLOCK_LABELS[self.clock]} of {activity}"
        for axis, column, set_scale in (ax.xaxis, x, ax.set_xscale), (ax.yaxis, y, ax.set_yscale):
            is_time_axis = column.endswith("seconds")
            axis.set_label_text(time_label if is_time_axis else AXIS_LABELS.get(column, "MB"))
            if is_time_axis and ax.has_data():
                set_scale("log")
                low, high = axis.get_view_interval()
                axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
                axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
                axis.set_minor_formatter(NullFormatter())
        if x == "subset":
            ax.set_xticks(self.result.runs["subset"].unique())
            ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        elif x == "epoch":
            ax.locator_params("x", integer=True, min_n_ticks=1)
