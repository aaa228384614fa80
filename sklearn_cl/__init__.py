"""Intrusion detectors that keep learning from a stream without forgetting rare attacks."""

import lazy_loader

# Names load on first use (see __init__.pyi), so reading a file does not import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
