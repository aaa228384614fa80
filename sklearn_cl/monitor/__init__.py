"""Intrusion detection on raw flows: learning, scoring, incidents, review and verdicts."""

from ._monitor import Monitor, Scorer
from ._reports import Learned, Taught

__all__ = ["Learned", "Monitor", "Scorer", "Taught"]
