"""Anomaly detectors, which model normal data and need few labels or none."""

import lazy_loader

# Names load on first use (see __init__.pyi), so the PCA baseline does not import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
