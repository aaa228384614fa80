"""Thresholds for a false-alarm rate."""

import numpy as np
import pytest

from sklearn_cl.alarms import Threshold


@pytest.mark.parametrize(("n_scores", "rate"), [(19, 0.05), (99, 0.01), (150, 0.1)])
def test_conformal_threshold_achieves_rate_on_new_scores(n_scores, rate):
    rng = np.random.default_rng(0)
    exceedance_rates = [1 - Threshold(rng.random(n_scores)).at(rate) for _ in range(2000)]
    assert np.mean(exceedance_rates) == pytest.approx(rate, rel=0.07)


def test_quantile_threshold_achieves_rate_on_stored_scores():
    scores = np.arange(100)
    assert (scores > Threshold(scores).at(0.29, "quantile")).sum() == 29
    assert Threshold(scores).at(0, "quantile") == 99


def test_threshold_reports_lowest_rate_and_tail_probability():
    assert (Threshold().at(0.1), Threshold().lowest_rate) == (np.inf, 1)
    threshold = Threshold([3, 1, 2])
    assert (threshold.at(0.001), threshold.lowest_rate) == (3, 0.25)
    assert threshold.tail_probability([0, 2, 9]).tolist() == [1, 0.75, 0.25]


def test_threshold_drops_scores_outside_window():
    assert Threshold([1, 2], window=3).add([3, 4]).add([]).scores.tolist() == [2, 3, 4]


def test_threshold_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="without NaN"):
        Threshold([1, np.nan])
    with pytest.raises(ValueError, match="rate must be"):
        Threshold([1]).at(5)
    with pytest.raises(ValueError, match="method must be"):
        Threshold([1]).at(0.1, "mean")
