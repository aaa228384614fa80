"""Query strategies for active learning."""

from ._query_strategy import choose_rows

__all__ = ["choose_rows"]
