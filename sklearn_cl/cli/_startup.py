"""Reduce the time of library imports, which dominates a short command."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suspend_gc_during_imports() -> Iterator[None]:
    """Suspend garbage collection during the first import of scikit-learn.

    Imports leave almost no garbage, so scanning their objects, now or at exit, only costs time.
    """
    if "sklearn" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
