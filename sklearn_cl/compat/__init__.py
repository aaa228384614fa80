"""Adapters to river, the online machine learning library."""

from ._adapter import make_feature_mapping as make_feature_mapping
from ._classifier import RiverClassifier
from ._detector import RiverAnomalyDetector
from ._to_river import to_river

# The public names. The others are exported for this project's other packages only.
__all__ = ["RiverAnomalyDetector", "RiverClassifier", "to_river"]
