"""Encoding of raw flow columns as numeric features, without look-ahead."""

from ._encoder import FlowEncoder
from ._encoder import MissingColumn as MissingColumn
from ._field_encoding import CODE_BITS as CODE_BITS
from ._field_encoding import CODE_PREFIX as CODE_PREFIX
from ._field_encoding import MISSING_VALUE as MISSING_VALUE
from ._field_encoding import SET_BIT_VALUE as SET_BIT_VALUE
from ._field_encoding import is_norm_within_limit as is_norm_within_limit
from ._host_context import HostContext

# The public names. The others are exported for this project's other packages only.
__all__ = ["FlowEncoder", "HostContext"]
