"""Print errors and warnings as single lines, and map exceptions to exit codes."""

import io
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, NoReturn

import click

from .._utils.option_names import use_option_names
from ._terminal import print_stderr

SIGINT_EXIT_CODE, SIGTERM_EXIT_CODE = 130, 143  # 128 + the signal number, as in shells
WARNING_CACHE_SIZE = 1000  # distinct messages; bounds the memory of a long-running watch

# Maps a parameter's Python form to the option that library messages name instead.
OPTION_NAMES = {
    f"{name}=": f"--{name}" for name in ["label", "benign", "family", "time", "drop", "flows"]
} | {
    "buffer_size": "--buffer-size",
    "dayfirst=": "--dayfirst or --monthfirst",
    "trust_labels=True": "--benign benign",
}


class ErrorHandlingGroup(click.Group):
    """A click group that prints its commands' exceptions and warnings as single lines."""

    def main(self, *args: Any, **kwargs: Any) -> NoReturn:
        kwargs["standalone_mode"] = False
        _configure_stdout()
        with warnings.catch_warnings(), _handle_sigterm(), use_option_names(OPTION_NAMES):
            warnings.showwarning = _make_warning_printer()
            try:
                sys.exit(super().main(*args, **kwargs))
            except click.exceptions.NoArgsIsHelpError as error:
                error.show()
                sys.exit(error.exit_code)
            except click.Abort:
                sys.exit(SIGINT_EXIT_CODE)
            except click.ClickException as error:
                _exit_with_error(error.format_message(), error.exit_code)
            except OSError as error:
                _exit_with_error(
                    f"{error.filename}: {error.strerror}." if error.filename else str(error)
                )
            except (ValueError, ImportError) as error:
                _exit_with_error(str(error))
            except MemoryError:
                _exit_with_error("Out of memory. Pass fewer files, or a smaller --buffer-size.")


def _configure_stdout() -> None:
    if not isinstance(sys.stdout, io.TextIOWrapper):
        return
    if isinstance(sys.stdout.buffer, io.RawIOBase):
        # Under PYTHONUNBUFFERED, a full disk would truncate a write without raising an error.
        sys.stdout = open(sys.stdout.fileno(), "w", encoding=sys.stdout.encoding, closefd=False)  # noqa: SIM115
    sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def _handle_sigterm() -> Iterator[None]:
    """Convert SIGTERM to SystemExit, so that partially written files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(SIGTERM_EXIT_CODE))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _make_warning_printer() -> Callable[..., None]:
    """Return a replacement for `warnings.showwarning` that prints each distinct message once."""

    @lru_cache(maxsize=WARNING_CACHE_SIZE)
    def print_once(text: str) -> None:
        print_stderr(f"Warning: {_join_lines(text)}", style="yellow")

    return lambda message, *args, **kwargs: print_once(str(message))


def _exit_with_error(message: str, exit_code: int = 1) -> NoReturn:
    print_stderr(f"Error: {_join_lines(message)}", style="red")
    try:
        sys.stdout.flush()
    except OSError:  # the interpreter would retry the flush at exit, and change the exit code
        with suppress(OSError):
            sys.stdout.close()
    sys.exit(exit_code)


def _join_lines(message: str) -> str:
    return " ".join(message.split())
