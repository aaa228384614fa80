"""Optional dependencies."""

import sys
from importlib import import_module
from types import ModuleType

# The latest Python version for which an extra has a build. pyproject.toml has the same markers.
MAX_PYTHON_VERSIONS = {"otdd": (3, 14), "pcap": (3, 14)}


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional module, or raise ImportError with the extra and Python that it needs."""
    try:
        return import_module(module)
    except ImportError as error:
        message = f"This needs {module}, which comes with the '{extra}' extra. "
        running_version = sys.version_info[:2]
        max_version = MAX_PYTHON_VERSIONS.get(extra, running_version)
        if running_version > max_version:
            message += (
                f"It has no build for Python {_format_version(running_version)}, "
                f"so use Python {_format_version(max_version)}. "
            )
        raise ImportError(
            f"{message}In a checkout of sklearn_cl, run: pip install '.[{extra}]'"
        ) from error


def _format_version(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
