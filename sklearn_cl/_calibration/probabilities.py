"""Online Platt scaling, from a classifier's logits to probabilities that match its stream."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._utils.state import declare_state

IDENTITY = np.array([1.0, 0.0, 0.0])  # the coefficients that leave logits unchanged
# The coefficients' prior precision. It is lowest for the slope, so that a run of correctly
# classified samples of one label sharpens all probabilities rather than suppressing rare labels.
PRIOR_PRECISION = np.diag([4.0, 40.0, 10.0])
# A positive slope never reverses a ranking. The count's coefficient is 0 for a classifier that was
# trained on the stream's frequencies, and 1 for one that was trained on balanced samples.
LOWER_BOUNDS, UPPER_BOUNDS = np.array([[0.05, 0.0, -np.inf], [np.inf, 1.0, np.inf]])
EVIDENCE_HORIZON = 100.0  # expected errors after which earlier evidence counts about half
ERROR_MARGIN = 3.0  # errors above the expected count that one update can have by sampling noise
MAX_STEP = 0.25  # largest change of a coefficient in one Newton iteration, against overshooting
TOLERANCE = 0.05  # an iteration that changes no coefficient by more than this is the last
MAX_ITERATIONS = 12  # Newton iterations per update, which bounds its cost
IS_DIAGONAL = np.eye(3, dtype=bool)
UNSEEN_LOGIT = -1000.0  # of a class without samples; its softmax is exactly zero


class Calibration(NamedTuple):
    """An affine map of logits, with an intercept for each class."""

    slope: float
    intercepts: np.ndarray

    def transform(self, logits: np.ndarray) -> np.ndarray:
        """Return calibrated logits, given one column for each class."""
        return self.slope * logits + self.intercepts

    def make_row_function(self) -> Callable[[list[float]], np.ndarray]:
        """Return a function from one sample's logits to its probabilities.

        On so few values, plain Python is faster than NumPy.
        """
        slope, intercepts = self.slope, self.intercepts.tolist()

        def compute_probabilities(logits: list[float]) -> np.ndarray:
            logits = [slope * logit + intercepts[index] for index, logit in enumerate(logits)]
            max_logit = max(logits)
            exp_logits = [math.exp(logit - max_logit) for logit in logits]
            total = sum(exp_logits)
            return np.array([value / total for value in exp_logits])

        return compute_probabilities


def compute_softmax(logits: np.ndarray, axis: int = 1) -> np.ndarray:
    """Return the softmax, without the call overhead that dominates ``scipy.special.softmax``."""
    exp_logits = np.exp(logits - logits.max(axis=axis, keepdims=True))
    return exp_logits / exp_logits.sum(axis=axis, keepdims=True)


@declare_state("counts", "total_weights", "coefficients", "precision", "is_fitted")
class ProbabilityCalibrator:
    """Multinomial Platt scaling, fitted online on samples that the classifier has not learned.

    A label's calibrated logit is a linear function of three features: its logit, the logarithm of
    its count in the stream, and the logarithm of its mean weight. All labels share the three
    coefficients. A free intercept for each label would instead suppress every label that is
    absent from the latest samples, which is forgetting.

    Each update maximizes the weighted likelihood under a Gaussian approximation of the earlier
    ones (Laplace's method), so the state has a fixed size. Earlier evidence decays with the
    expected number of errors rather than of samples, so a run of easy samples erases none.

    Labels are indices, in order of first appearance.
    """

    def __init__(self) -> None:
        self.counts, self.total_weights = np.empty(0, dtype=np.int64), np.empty(0)
        self.coefficients, self.precision = IDENTITY.copy(), PRIOR_PRECISION.copy()
        self.is_fitted = False

    def count_labels(self, y: np.ndarray, weight: np.ndarray) -> None:
        """Add samples to the stream's label frequencies."""
        n_labels = len(self.counts)
        counts, total_weights = np.bincount(y, None, n_labels), np.bincount(y, weight, n_labels)
        counts[:n_labels] += self.counts
        total_weights[:n_labels] += self.total_weights
        self.counts, self.total_weights = counts, total_weights

    def set_label_counts(self, counts: np.ndarray, mean_weights: np.ndarray | float = 1.0) -> None:
        """Replace the stream's label frequencies."""
        self.counts, self.total_weights = counts, counts * np.asarray(mean_weights, dtype=float)

    def update(
        self, logits: np.ndarray, y: np.ndarray, weight: np.ndarray, *, is_holdout: bool = False
    ) -> None:
        """Fit the coefficients to samples whose `logits` have a column for each counted label.

        Samples of other labels are skipped. `is_holdout` marks a sample of a whole training set,
        as opposed to consecutive samples of the stream.
        """
        n_labels = len(self.counts)
        if (is_new := y >= n_labels).any():
            logits, y, weight = logits[~is_new], y[~is_new], weight[~is_new]
        if n_labels < 2 or not len(y):
            return
        # Shape (3, n_labels, n_samples), relative to each sample's own label.
        features = np.empty((3, n_labels, len(y)))
        features[0], features[1:] = logits.T, self._get_label_features()[:, :, None]
        own_label = y, np.arange(len(y))
        features -= features[:, *own_label][:, None]

        probabilities = _compute_probabilities(self.coefficients, features)
        n_errors = len(y) - probabilities[own_label].sum()
        n_expected_errors = len(y) - np.vdot(probabilities, probabilities)
        # Far more errors than expected are one event, such as the onset of a new attack, and not
        # independent samples. At full weight they would flatten every later probability.
        dispersion = 1 if is_holdout else max(n_errors / (n_expected_errors + ERROR_MARGIN), 1) ** 2
        weight = weight * (self.counts.sum() / self.total_weights.sum() / dispersion)

        self.coefficients, hessian = self._maximize_posterior(probabilities, features, weight)
        evidence = self.precision - PRIOR_PRECISION + hessian
        self.precision = PRIOR_PRECISION + evidence * EVIDENCE_HORIZON / (
            EVIDENCE_HORIZON + n_expected_errors
        )
        self.is_fitted = True

    def get_calibration(self, labels: np.ndarray) -> Calibration:
        """Return the map for classes with these label indices; -1 is a class without samples."""
        intercepts = self.coefficients[1:] @ self._get_label_features()
        intercepts = np.append(intercepts, UNSEEN_LOGIT)[np.minimum(labels, len(intercepts))]
        return Calibration(float(self.coefficients[0]), intercepts)

    def _get_label_features(self) -> np.ndarray:
        counts = np.maximum(self.counts, 1)
        return np.log([counts, np.where(self.counts, self.total_weights / counts, 1)])

    def _maximize_posterior(
        self, probabilities: np.ndarray, features: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return new coefficients by the projected Newton method, and the samples' Hessian."""
        coefficients = self.coefficients
        for _ in range(MAX_ITERATIONS):
            gradient, hessian = _compute_derivatives(probabilities, features, weight)
            gradient += self.precision @ (coefficients - self.coefficients)
            is_free = coefficients != np.where(gradient > 0, LOWER_BOUNDS, UPPER_BOUNDS)
            curvature = (self.precision + hessian) * (np.outer(is_free, is_free) | IS_DIAGONAL)
            step = np.linalg.solve(curvature, gradient * is_free)
            step_size = max(map(abs, step.tolist()))
            coefficients = coefficients - step * (MAX_STEP / max(step_size, MAX_STEP))
            coefficients = coefficients.clip(LOWER_BOUNDS, UPPER_BOUNDS)
            if step_size < TOLERANCE:
                break
            probabilities = _compute_probabilities(coefficients, features)
        return coefficients, hessian


def _compute_probabilities(coefficients: np.ndarray, features: np.ndarray) -> np.ndarray:
    logits = (coefficients @ features.reshape(3, -1)).reshape(features.shape[1:])
    return compute_softmax(logits, axis=0)


def _compute_derivatives(
    probabilities: np.ndarray, features: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and the Hessian of the weighted log loss in the coefficients."""
    weighted_features = features * (probabilities * weight)
    gradients = weighted_features.sum(axis=1)
    second_moments = weighted_features.reshape(3, -1) @ features.reshape(3, -1).T
    return gradients.sum(axis=1), second_moments - gradients / weight @ gradients.T
