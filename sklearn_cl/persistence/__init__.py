"""Model serialization: one versioned file that executes no code when it is loaded."""

from .._utils.files import atomic_write
from ._files import load, load_with_metadata, save
from ._history import Version
from ._model_file import ModelFile, files_of

__all__ = ["ModelFile", "Version", "atomic_write", "files_of", "load", "load_with_metadata", "save"]
