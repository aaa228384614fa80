"""Write output files atomically, without overwriting an input."""

import gzip
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from .._utils.files import is_directory
from ..io import list_flow_files
from ..persistence import atomic_write

GZIP_LEVEL = 3  # from 1 (fastest) to 9 (smallest output)


@contextmanager
def open_output(path: Path | None, inputs: Iterable[str | Path] = ()) -> Iterator[Any]:
    """Open a binary file that is renamed to `path` on success. "-" is standard output."""
    if path is None:  # an optional output that was not requested
        yield None
        return
    if str(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as device:
            yield device
        return
    target = path.resolve()
    if not is_directory(target.parent):
        raise FileNotFoundError(f"Cannot write {path}: the directory {path.parent} does not exist.")
    check_output_path(path, inputs)
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only.")
    with atomic_write(target) as file, _wrap_gzip(file, path) as output:
        yield output


def _wrap_gzip(file: Any, path: Path) -> Any:
    return (
        gzip.GzipFile(path.name, "wb", GZIP_LEVEL, file)
        if path.suffix == ".gz"
        else nullcontext(file)
    )


def check_output_path(output_path: Path, inputs: Iterable[str | Path]) -> None:
    """Raise ValueError if `output_path` is an input file or is inside an input directory."""
    input_paths = (Path("/dev/stdin" if name == "-" else name).expanduser() for name in inputs)
    for input_path in filter(Path.exists, input_paths):
        if output_path.exists() and any(map(output_path.samefile, list_flow_files(input_path))):
            raise ValueError(f"{output_path} is an input of this command. Write to another file.")
        if output_path.suffix != ".html" and output_path.resolve().is_relative_to(
            input_path.resolve()
        ):
            raise ValueError(
                f"{output_path} is inside {input_path}, so the next run would read it as flows. "
                "Write to another directory."
            )
