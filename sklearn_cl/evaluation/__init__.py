"""Protocols, metrics, search and plots for detectors that learn from a stream."""

import lazy_loader

# Names load on first use (see __init__.pyi), so a metric does not import matplotlib or river.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
