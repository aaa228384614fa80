"""Family recall as a scorer for scikit-learn's searches."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest

from .._utils.introspection import get_nested_attribute
from .._utils.labels import BENIGN, IncrementalLabelEncoder
from .._utils.params import FRACTION, validate_arguments
from .._utils.scoring import compute_attack_scores
from ._metrics import FALSE_ALARM_RATE, family_recall_score
from ._scorers import choose_scorers

MISSING_FAMILY_MESSAGE = (
    "The model was fitted with family=, but the scorer got none. Use grid_search, or fit the "
    "search inside sklearn.config_context(enable_metadata_routing=True)."
)


class FamilyRecallScorer:
    """:func:`family_recall_score` as a ``scoring=`` for scikit-learn's searches.

    scikit-learn passes ``family=`` to a scorer only with metadata routing, so fit the search
    inside ``sklearn.config_context(enable_metadata_routing=True)``, or use :func:`grid_search`,
    which does so. If the labels are themselves the families, no routing is needed.

    It raises ValueError if the model was fitted with ``family=`` but the scorer receives none. By
    default a search converts that error to a warning and a NaN score, and then selects its first
    candidate; pass ``error_score="raise"`` to stop the search instead.

    Parameters
    ----------
    false_alarm_rate : float, default=0.01
        The maximum fraction of benign rows that may be flagged.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = [[0], [1], [9], [10], [-9], [-10]], ["normal"] * 2 + ["dos"] * 2 + ["scan"] * 2
    >>> FamilyRecallScorer()(GaussianNB().fit(X[:4], y[:4]), X, y)
    0.5
    """

    @validate_arguments(false_alarm_rate=[FRACTION])
    def __init__(self, false_alarm_rate: float = FALSE_ALARM_RATE) -> None:
        self.false_alarm_rate = false_alarm_rate

    def __repr__(self) -> str:
        return f"FamilyRecallScorer({self.false_alarm_rate})"

    def __call__(self, estimator: Any, X: Any, y: ArrayLike, family: Any = None) -> float:
        if family is None and _is_fitted_with_families(estimator):
            raise ValueError(MISSING_FAMILY_MESSAGE)
        benign = choose_scorers("family_recall", estimator, np.ravel(y)).benign_label
        scores = compute_attack_scores(estimator, X, benign_label=benign)
        rate = self.false_alarm_rate
        return family_recall_score(y, scores, family, false_alarm_rate=rate, benign_label=benign)

    def get_metadata_routing(self) -> MetadataRequest:
        """Request ``family`` as metadata for scoring."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="family", alias=True)
        return request


def _is_fitted_with_families(model: Any) -> bool:
    label_encoder = get_nested_attribute(model, "labels_")
    if not isinstance(label_encoder, IncrementalLabelEncoder):
        return False
    labels = list(label_encoder.labels)
    return any(
        name not in (None, BENIGN, labels[label_index])
        for label_index, name in label_encoder.families
    )
