"""Tests for selection bias: whether the labelled samples were selected among the alarms."""

import numpy as np
from scipy.special import bdtrc

from .._utils.labels import NO_LABEL

MIN_FALSE_ALARM_FRACTION = 0.8  # of the benign samples; a lower one is not tested for bias
SIGNIFICANCE_LEVEL = 1e-5  # of the binomial test on the number of false alarms
MIN_QUERIED_ALARM_FRACTION = 0.9  # of a group of samples, to count as selected among the alarms


def has_selection_bias(is_false_alarm: np.ndarray, false_alarm_rate: float) -> bool:
    """Return whether the benign samples have too many alarms to be a random sample."""
    n_benign, n_alarms = len(is_false_alarm), int(is_false_alarm.sum())
    return (
        n_alarms > max(1, MIN_FALSE_ALARM_FRACTION * n_benign)
        and bdtrc(n_alarms - 1, n_benign, false_alarm_rate) < SIGNIFICANCE_LEVEL
    )


def has_queried_labels(y: np.ndarray, is_alarm: np.ndarray) -> bool:
    """Return whether the labelled flows were selected among the alarms, which biases any metric."""
    has_label = y != NO_LABEL
    if not has_label.any() or is_alarm[has_label].mean() < MIN_QUERIED_ALARM_FRACTION:
        return False
    if not has_label.all():
        return bool(is_alarm[~has_label].mean() < MIN_QUERIED_ALARM_FRACTION)
    return bool((y == 0).any() and is_alarm[y == 0].mean() >= MIN_QUERIED_ALARM_FRACTION)
