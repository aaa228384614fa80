"""Continual classifiers, and the bases on which to write one."""

import lazy_loader

# Names load on first use (see __init__.pyi), so the forest does not import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
