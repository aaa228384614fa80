"""Thresholds, alarm rates, feature attribution, drift detection and incident grouping."""

from .._calibration.label_noise import doubted_labels
from .._calibration.thresholds import Threshold, peaks_over_threshold
from .._drift.alarm_rate import JumpWatch
from .._drift.features import ColumnSummary
from ._attribution import alarm_drivers
from ._incident_ids import covered_by, is_incident_id
from ._incidents import IncidentTracker
from ._nearest_attack import NearestAttackIndex as NearestAttackIndex
from ._nearest_attack import predict_families as predict_families
from ._rates import AlarmRates

# The public names. The others are exported for this project's other packages only.
__all__ = [
    "AlarmRates",
    "ColumnSummary",
    "IncidentTracker",
    "JumpWatch",
    "Threshold",
    "alarm_drivers",
    "covered_by",
    "doubted_labels",
    "is_incident_id",
    "peaks_over_threshold",
]
