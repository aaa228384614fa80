"""Plots of evaluation results, in the style of scikit-learn's displays."""

from collections.abc import Iterator
from typing import Any, Self

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from .._utils.labels import BENIGN
from ._prequential_result import PrequentialResult
from ._task_result import TaskResult

# Families in a recall heatmap; bounds the height of the figure.
MAX_RECALL_ROWS = 60
RECALL_LABEL = "recall at 1% false alarms"
# Indices into tab20: dark shades, then light ones, without the grays of "benign" and "N more".
BAND_COLOR_INDICES = [n for n in [*range(0, 20, 2), *range(1, 20, 2)] if n not in (14, 15)]
MAX_BANDS = len(BAND_COLOR_INDICES)
MAX_ANNOTATED_COLUMNS = 12  # columns; in a wider heatmap the values do not fit in the cells

# Names come from input files, so a $ must not be parsed as mathtext.
LITERAL_TEXT_PROPERTIES: dict[str, Any] = {"parse_math": False, "usetex": False}


class Display:
    """Base class of the displays that plot one table on one Axes."""

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on `ax`, or else in a new figure, and return the display.

        The display then has the plot's axes as ``ax_``, and the figure as ``figure_``.
        """
        self.ax_ = ax or plt.subplots(figsize=self.figure_size, layout="constrained")[1]
        self.figure_ = self.ax_.figure
        self._draw_plot(self.ax_)
        return self

    @property
    def figure_size(self) -> tuple[float, float]:
        """The default width and height of the figure, in inches."""
        return 8, 4.2

    def _draw_plot(self, ax: Axes) -> None:
        raise NotImplementedError


class FamilyRecallDisplay(Display):
    """A heatmap of recall over time, with one row per attack family, blank where it is absent.

    With more than 60 families, the 60 with the lowest mean recall are shown.

    Parameters
    ----------
    recall : DataFrame of shape (n_checkpoints, n_families)
        A result's ``recall_history``.
    label : str, default="recall at 1% false alarms"
        The label of the color bar.

    Examples
    --------
    >>> recall = pd.DataFrame({"scan": [0.9, 0.4], "worm": [0.0, 1.0]}, index=["1", "2"])
    >>> display = FamilyRecallDisplay(recall).plot()
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['scan', 'worm']
    """

    def __init__(self, recall: pd.DataFrame, label: str = RECALL_LABEL) -> None:
        self.recall = recall
        self.label = label

    @classmethod
    def from_result(cls, result: TaskResult | PrequentialResult, *, ax: Axes | None = None) -> Self:
        """Plot a run of :func:`prequential`, or of :func:`evaluate_tasks` with ``track=True``."""
        return cls(
            result.recall_history, RECALL_LABEL if result.scorers.is_intrusion else "recall"
        ).plot(ax)

    @property
    def figure_size(self) -> tuple[float, float]:
        return 8, 1.4 + 0.2 * np.clip(self.recall.shape[1], 8, MAX_RECALL_ROWS)

    def _draw_plot(self, ax: Axes) -> None:
        table = self.recall.T
        if table.empty:
            raise ValueError("There is no recall to plot, as no attack was scored.")
        table = table[table.mean(axis=1).fillna(0).rank(method="first") <= MAX_RECALL_ROWS]
        _draw_heatmap(ax, table, self.label, vmin=0)
        if len(table) < self.recall.shape[1]:
            ax.set_ylabel(f"the {len(table)} least caught of {self.recall.shape[1]} families")


class BufferDisplay(Display):
    """The composition of the buffer over time, as a stacked area plot.

    With more than 18 attack families, those with the lowest peak counts are merged into one band.

    Parameters
    ----------
    stored : DataFrame of shape (n_checkpoints, n_families)
        A result's ``buffer_history``.

    Examples
    --------
    >>> stored = pd.DataFrame({"benign": [100, 60], "scan": [0, 40]}, index=[500, 1000])
    >>> BufferDisplay(stored).plot().ax_.get_ylabel()
    'rows in the buffer'
    """

    def __init__(self, stored: pd.DataFrame) -> None:
        self.stored = stored

    @classmethod
    def from_result(cls, result: TaskResult | PrequentialResult, *, ax: Axes | None = None) -> Self:
        """Plot a run of :func:`prequential` or :func:`evaluate_tasks` with a buffered learner."""
        return cls(result.buffer_history).plot(ax)

    def _draw_plot(self, ax: Axes) -> None:
        if not self.stored.to_numpy().any():
            raise ValueError("There is nothing to plot: the estimator stores no rows in a buffer.")
        names, heights, colors = zip(*self._iter_bands(), strict=True)
        edges = _format_time_axis(ax, self.stored.index)
        tops, areas = np.cumsum(heights, axis=0), []
        for top, height, color in zip(tops, heights, colors, strict=True):
            areas.append(ax.stairs(top, edges, baseline=top - height, fill=True, color=color))
        ax.set(ylabel="rows in the buffer", xlim=(edges[0], edges[-1]), ylim=(0, tops.max()))
        legend = ax.legend(
            areas[::-1],
            [format_display_name(name) for name in names[::-1]],
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            fontsize="small",
            labelspacing=0.3,
        )
        plt.setp(legend.get_texts(), **LITERAL_TEXT_PROPERTIES)

    def _iter_bands(self) -> Iterator[tuple[str, pd.Series, Any]]:
        """Yield the name, heights and color of each band, from the bottom up."""
        if BENIGN in self.stored:
            yield BENIGN, self.stored[BENIGN], "0.82"
        attacks = self.stored.drop(columns=BENIGN, errors="ignore")
        has_own_band = attacks.max().rank(method="first", ascending=False) <= MAX_BANDS
        for name, color in zip(attacks.columns[has_own_band], BAND_COLOR_INDICES, strict=False):
            yield name, attacks[name], mpl.colormaps["tab20"](color)
        if not has_own_band.all():
            yield f"{(~has_own_band).sum()} more", attacks.loc[:, ~has_own_band].sum(axis=1), "0.4"


class TaskMatrixDisplay(Display):
    """A heatmap of a metric on each task after each task. Forgetting shows below the diagonal.

    Parameters
    ----------
    matrix : DataFrame of shape (n_tasks, n_tasks)
        From :meth:`TaskResult.matrix`.
    metric : str, default="family_recall"
        The name of the metric in `matrix`, for the color bar.

    Examples
    --------
    >>> matrix = pd.DataFrame([[0.9, 0.5], [0.7, 0.9]], index=["1", "2"], columns=["1", "2"])
    >>> [text.get_text() for text in TaskMatrixDisplay(matrix).plot().ax_.texts]
    ['0.90', '0.50', '0.70', '0.90']
    """

    def __init__(self, matrix: pd.DataFrame, metric: str = "family_recall") -> None:
        self.matrix = matrix
        self.metric = metric

    @classmethod
    def from_result(
        cls,
        result: TaskResult | PrequentialResult,
        *,
        metric: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Plot a run with ``track=True``. `metric` defaults to ``result.scorers.chosen``."""
        return cls(result.matrix(metric), metric or result.scorers.chosen).plot(ax)

    @property
    def figure_size(self) -> tuple[float, float]:
        side_inches = np.clip(1.8 + 0.42 * len(self.matrix), 3.5, 8)
        return side_inches + 1.2, side_inches

    def _draw_plot(self, ax: Axes) -> None:
        _draw_heatmap(ax, self.matrix, self.metric, vmin=0.5 if self.metric == "roc_auc" else 0)
        ax.set_ylabel(self.matrix.index.name or "")


def format_display_name(name: Any) -> str:
    """Return `name` with unprintable characters replaced, truncated to 28 characters."""
    text = "".join(char if char.isprintable() else "?" for char in str(name))
    return text if len(text) <= 28 else text[:27] + "…"


def _format_time_axis(ax: Axes, checkpoints: pd.Index) -> np.ndarray:
    """Label the x axis with row counts or task names, and return the checkpoints' bin edges."""
    ax.set_xlabel(checkpoints.name or "")
    if pd.api.types.is_numeric_dtype(checkpoints):
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        return np.r_[0, checkpoints]
    tick_indices = np.arange(0, len(checkpoints), 1 + len(checkpoints) // 25)
    names = [format_display_name(name) for name in checkpoints[tick_indices]]
    ax.set_xticks(
        tick_indices + 0.5,
        names,
        rotation=90 * (len("".join(names)) > 40),
        **LITERAL_TEXT_PROPERTIES,
    )
    return np.arange(len(checkpoints) + 1)


def _draw_heatmap(ax: Axes, table: pd.DataFrame, label: str, vmin: float) -> None:
    values, edges = table.to_numpy(float), _format_time_axis(ax, table.columns)
    is_unit_interval = not ((values < 0) | (values > 1)).any()  # others, such as losses, autoscale
    color_limits: dict[str, Any] = {"vmin": vmin, "vmax": 1} if is_unit_interval else {}
    mesh = ax.pcolormesh(edges, np.arange(len(table) + 1), values, **color_limits)
    ax.figure.colorbar(mesh, ax=ax, label=label, fraction=0.05, pad=0.02)
    names = [format_display_name(name) for name in table.index]
    ax.set_yticks(np.arange(len(table)) + 0.5, names, fontsize="small", **LITERAL_TEXT_PROPERTIES)
    ax.set_ylim(len(table), 0)
    if table.shape[1] <= MAX_ANNOTATED_COLUMNS:
        max_dark_value = np.interp(0.6, [0, 1], mesh.get_clim())
        for row, column in np.argwhere(~np.isnan(values)):
            value, center = values[row, column], edges[column : column + 2].mean()
            color = "black" if value > max_dark_value else "white"
            ax.text(center, row + 0.5, f"{value:.2f}", c=color, ha="center", va="center", size=8)
