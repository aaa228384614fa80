"""Replay buffers, and the policies that select which rows to store and to sample."""

from ._audit import DriftAudit
from ._buffer import POLICY_CONSTRAINTS as POLICY_CONSTRAINTS
from ._buffer import Buffer, make_policy
from ._cbrs import CBRS
from ._ecbrs import ECBRS
from ._merge import MergeSource as MergeSource
from ._merge import check_mergeable as check_mergeable
from ._merge import fill_merged_buffer as fill_merged_buffer
from ._policy import BufferPolicy
from ._reservoir import Reservoir, Ring

# The public names. The others are exported for this project's other packages only.
__all__ = [
    "CBRS",
    "ECBRS",
    "Buffer",
    "BufferPolicy",
    "DriftAudit",
    "Reservoir",
    "Ring",
    "make_policy",
]
