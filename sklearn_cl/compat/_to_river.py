"""Selection of the river adapter for an estimator."""

from collections.abc import Sequence

from sklearn.base import BaseEstimator, is_classifier, is_outlier_detector

from ._classifier import RiverClassifier
from ._detector import RiverAnomalyDetector


def to_river(
    estimator: BaseEstimator, classes: Sequence | None = None
) -> RiverClassifier | RiverAnomalyDetector:
    """Wrap a learner, detector or stream pipeline as a river estimator.

    The adapter trains a copy, starting from the estimator's current state. It accumulates
    ``batch_size`` rows (the estimator's own, or 128) before it learns them, so it lags by up to one
    batch; ``flush()`` learns the pending rows. An invalid row raises immediately, and the pending
    rows are kept. A new label has probability 0 until its batch is learned. If the estimator was
    fitted on an array, the feature keys are the column indices.

    An absent feature counts as missing behind a `FlowEncoder`, and otherwise as 0, by river's
    convention. Late features, which first appear after the first batch, are learned too. For this
    the adapter retains the newest 5,000 to 10,000 rows, divided evenly between families. When it
    runs out of columns, it trains a wider copy on those rows. Late numeric features use columns
    called ``late_feature_N``, and count as 0 where absent. Late features are ignored, with a
    ``ColumnMismatchWarning``, if the estimator was already fitted, if it cannot take more columns,
    or once they have added 2,048 inputs.

    Parameters
    ----------
    estimator : classifier or outlier detector
        Anything with ``partial_fit``. For text, NaN or infinities, start with a `FlowEncoder`.
    classes : sequence, optional
        Every label that may occur. scikit-learn's classifiers require it; this package's do not.

    Returns
    -------
    model : RiverClassifier or RiverAnomalyDetector
        The river estimator.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> from sklearn_cl import ECBRSClassifier
    >>> model = to_river(ECBRSClassifier(batch_size=32, random_state=0))
    >>> evaluate.progressive_val_score(datasets.Phishing(), model, metrics.ROCAUC()).get() > 0.9
    True
    """
    if is_classifier(estimator):
        return RiverClassifier(estimator, classes)
    if not is_outlier_detector(estimator):
        raise ValueError(f"to_river takes a classifier or an outlier detector, not {estimator!r}.")
    if classes is not None:
        raise ValueError(f"classes must be None for an outlier detector; got {classes!r}.")
    return RiverAnomalyDetector(estimator)
