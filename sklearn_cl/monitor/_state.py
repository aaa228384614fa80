"""The learned state of a monitor, which ingestion, scoring, review and labeling share."""

from copy import deepcopy
from dataclasses import dataclass, field, replace

from ..alarms import ColumnSummary
from ._deduplication import DeduplicationIndex
from ._encoding import InputEncoder
from ._model_interface import MonitorModel
from ._pipeline_adapter import PrefixIndex
from ._review_pool import ReviewPool


@dataclass
class MonitorState:
    """The components and counters that a fitted monitor updates.

    Attributes
    ----------
    inputs : InputEncoder
        Encodes flows for the model.
    model : MonitorModel
        Scores encoded flows.
    review_pool : ReviewPool
        The learned flows that can be reviewed, or labeled by id.
    seed : int
        Seeds the model and the review queue.
    deduplication_index : DeduplicationIndex
        Hashes of the learned flows and labels.
    column_summary : ColumnSummary
        The distribution of each feature in normal traffic.
    family_counts : dict
        The number of learned flows by family, including benign and unlabeled flows.
    prefix_index : PrefixIndex or None
        The files that a pipeline of release 0.1 learned before it became a monitor.
    had_imputed_values : bool
        Whether any flow of the previous refit window had imputed values.
    """

    inputs: InputEncoder
    model: MonitorModel
    review_pool: ReviewPool
    seed: int
    deduplication_index: DeduplicationIndex = field(default_factory=DeduplicationIndex)
    column_summary: ColumnSummary = field(default_factory=ColumnSummary)
    family_counts: dict[str, int] = field(default_factory=dict)
    prefix_index: PrefixIndex | None = None
    had_imputed_values: bool = False

    def copy_for_update(self) -> MonitorState:
        """Return a copy that can be mutated. It shares `prefix_index`, which is read-only."""
        return replace(
            self,
            inputs=deepcopy(self.inputs),
            model=deepcopy(self.model),
            review_pool=deepcopy(self.review_pool),
            deduplication_index=deepcopy(self.deduplication_index),
            column_summary=deepcopy(self.column_summary),
            family_counts=dict(self.family_counts),
        )
