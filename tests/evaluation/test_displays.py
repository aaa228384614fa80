import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from sklearn_cl import ECBRSClassifier
from sklearn_cl.datasets import make_family_tasks, make_flow_stream
from sklearn_cl.evaluation import (
    BufferDisplay,
    FamilyRecallDisplay,
    TaskMatrixDisplay,
    evaluate_tasks,
    prequential,
)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def get_legend_labels(display):
    return [text.get_text() for text in display.ax_.get_legend().get_texts()]


def test_displays_plot_task_and_prequential_results():
    flows = make_flow_stream(1000, n_families=3, random_state=0)
    X, model = flows.X.select_dtypes("number"), ECBRSClassifier(buffer_size=100, random_state=0)
    tasks = make_family_tasks(X, flows.y, flows.family, n_tasks=3, random_state=0)
    by_task = evaluate_tasks(model, tasks, track=True)
    for result in (by_task, prequential(model, X, flows.y, family=flows.family)):
        plotted_values = FamilyRecallDisplay.from_result(result).ax_.collections[0].get_array()
        np.testing.assert_array_equal(plotted_values.filled(np.nan), result.recall_history.T)
        display = BufferDisplay.from_result(result)
        assert set(get_legend_labels(display)) == set(flows.family)
        assert display.ax_.get_ylim() == (0, 100)

    ax = plt.subplots()[1]
    assert TaskMatrixDisplay.from_result(by_task, metric="ap_attack", ax=ax).ax_ is ax
    np.testing.assert_array_equal(ax.collections[0].get_array(), by_task.matrix("ap_attack"))


@pytest.mark.parametrize("display", [BufferDisplay, FamilyRecallDisplay, TaskMatrixDisplay])
def test_displays_render_names_as_literal_text(display):
    names = [r"$\broken{$", "_hidden", "bell\a", "long" * 500]
    figure = display(pd.DataFrame(np.ones((4, 4)), names, names)).plot().figure_
    figure.canvas.draw()
    rendered_texts = [text.get_text() for text in figure.findobj(plt.Text)]
    for name in [r"$\broken{$", "_hidden", "bell?", "long" * 6 + "lon…"]:
        assert name in rendered_texts


def test_displays_limit_number_of_families():
    table = pd.DataFrame([np.arange(200)], index=[1000]).add_prefix("f")
    display = BufferDisplay(table).plot()
    assert get_legend_labels(display) == ["182 more", *(f"f{n}" for n in range(199, 181, -1))]
    assert display.ax_.get_ylim()[1] == table.sum(axis=None)
    labels = FamilyRecallDisplay(table / 200).plot().ax_.get_yticklabels()
    assert [label.get_text() for label in labels] == [f"f{n}" for n in range(60)]


@pytest.mark.parametrize("display", [BufferDisplay, FamilyRecallDisplay])
def test_displays_reject_empty_history(display):
    with pytest.raises(ValueError, match="to plot"):
        display(pd.DataFrame(index=[10, 20])).plot()
