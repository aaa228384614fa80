"""The HTML report of ``evaluate --report``."""

import base64
import io
import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from ...evaluation import BufferDisplay, FamilyRecallDisplay, PrequentialResult
from .._terminal import METRIC_HEADINGS
from . import templates


def render_report(
    summary: dict[str, Any],
    metrics_by_run: dict[str, dict],
    result: PrequentialResult,
    files: list[str],
) -> str:
    images = {}
    if not np.isnan(summary["family_recall"]):
        ax = _make_axes(FamilyRecallDisplay(result.recall_history).figure_size[1])
        images["recall"] = _to_data_uri(FamilyRecallDisplay.from_result(result, ax=ax).ax_)
    if not np.isnan(result.threshold):
        images["false_alarms"] = _to_data_uri(_plot_false_alarms(result, summary["drift_rows"]))
    if result.buffer_history.to_numpy().any():
        images["buffer"] = _to_data_uri(BufferDisplay.from_result(result, ax=_make_axes(4)).ax_)

    template = templates.get_template("evaluation.html")
    return template.render(
        summary, runs=metrics_by_run, metrics=METRIC_HEADINGS, images=images, files=files
    )


def _make_axes(height: float) -> Axes:
    return Figure(figsize=(9, height), layout="constrained").subplots()


def _plot_false_alarms(result: PrequentialResult, drift_rows: list[int]) -> Axes:
    ax, rates = _make_axes(2.6), result.false_alarm_history
    ax.stairs(rates, np.r_[0, rates.index], fill=True, color="tab:orange", label="false alarms")
    if drift_rows:
        xaxis_transform = ax.get_xaxis_transform()
        ax.vlines(drift_rows, 0, 1, "0.3", ":", label="drift", transform=xaxis_transform)
    ax.set(xlabel="rows", ylabel="benign rows flagged", xlim=(0, len(result.y)))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
    return ax


def _to_data_uri(ax: Axes) -> str:
    png_buffer = io.BytesIO()
    with warnings.catch_warnings():
        # missing font glyphs; the table has every name as text
        warnings.filterwarnings("ignore", "Glyph")
        ax.get_figure(root=True).savefig(png_buffer, format="png", dpi=150)  # type: ignore[union-attr]
    return "data:image/png;base64," + base64.b64encode(png_buffer.getvalue()).decode()
