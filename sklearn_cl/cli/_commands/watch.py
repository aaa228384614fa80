"""sklearn-cl watch"""

import hashlib
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...exceptions import ModelFileWarning
from .. import _options as options
from .._saved_model import SavedModel
from .._terminal import format_count, print_stderr

if TYPE_CHECKING:
    from ...io import Flows


@click.command()
@options.add_reader_options
@options.model_option
@click.option("--explain", is_flag=True, help="Name the features that drove each alarm.")
@click.option(
    "--bookmark",
    "checkpoint_path",
    type=options.FILE_TYPE,
    metavar="FILE",
    help="The checkpoint of read offsets.  [default: a hidden file in the model's directory]",
)
@click.option("--from-end", is_flag=True, help="On the first run, skip the existing rows.")
@click.option("--once", is_flag=True, help="Stop at the end of the log, instead of waiting.")
def watch(
    files: tuple[str, ...],
    reader_options: dict[str, Any],
    model_path: Path,
    explain: bool,
    checkpoint_path: Path | None,
    from_end: bool,
    once: bool,
) -> None:
    """Follow a live log, and print a JSON line for each alarm.

    FILE is one log, a directory of logs, or - for standard input. The command follows rotation and
    truncation, resumes where it stopped, and reloads the model whenever its file changes.
    """
    if len(files) > 1:
        raise click.UsageError("FILE must be one log, or one directory of logs.")
    (log_path,), model = files, _ReloadingModel(model_path)

    from ...io import follow_flows
    from .._tables import TableWriter

    writer, n_flows, n_alarms = TableWriter(sys.stdout.buffer, "jsonl"), 0, 0
    is_file = Path(log_path).is_file() or Path(log_path).is_dir()
    # The default filter records every distinct message, so its registry would grow without bound.
    warnings.simplefilter("always", UserWarning)
    print_stderr(f"Watching {'standard input' if log_path == '-' else log_path}.")
    with _defer_stop_signals() if is_file else nullcontext(lambda: False) as should_stop:
        for flows in follow_flows(
            log_path,
            bookmark=checkpoint_path or _get_default_checkpoint_path(model_path, log_path),
            from_end=from_end,
            wait=not once,
            until=should_stop,
            **model.saved_model.get_reader_options(reader_options),
        ):
            model.reload_if_changed(flows)
            scores = model.scorer.score(flows, explain=explain)
            alarms = scores[scores["alarm"].astype(bool)]
            writer.write(alarms.assign(input_file=flows.source))
            n_flows, n_alarms = n_flows + len(flows), n_alarms + len(alarms)
    print_stderr(
        f"Stopped after {format_count(n_alarms, 'alarm')} in {format_count(n_flows, 'flow')}."
    )


class _ReloadingModel:
    """A saved model that is reloaded whenever its file changes."""

    def __init__(self, model_path: Path) -> None:
        self.model_path = model_path
        self._file_signature = self._read_file_signature()
        self.saved_model = SavedModel.load(model_path)
        self.scorer = self.saved_model.monitor.scorer()

    def reload_if_changed(self, flows: Flows) -> None:
        signature = self._read_file_signature()
        if signature == self._file_signature:
            return
        self._file_signature = signature
        try:
            monitor = SavedModel.load(self.model_path).monitor
            monitor.score(flows[:1])  # raises if the new model expects other columns
        except (OSError, ValueError) as error:
            warnings.warn(
                f"Reload failed; keeping the previous model: {error}",
                ModelFileWarning,
                stacklevel=1,
            )
            return
        self.scorer = monitor.scorer(after=self.scorer)
        print_stderr(f"Reloaded {self.model_path}.")

    def _read_file_signature(self) -> tuple[int, ...] | None:
        try:
            file_status = self.model_path.stat()
        except OSError:
            return None
        # Unlike mtime, ctime also changes with chmod.
        return file_status.st_ino, file_status.st_size, file_status.st_ctime_ns


def _get_default_checkpoint_path(model_path: Path, log_path: str) -> Path:
    digest = hashlib.sha256(bytes(Path(log_path).expanduser().absolute())).hexdigest()[:8]
    return model_path.with_name(f".{model_path.name}.watch-{digest}")


@contextmanager
def _defer_stop_signals() -> Iterator[Callable[[], bool]]:
    """Defer the first SIGINT or SIGTERM until the checkpoint covers the printed alarms.

    Yield a function that returns whether a signal was received.
    """
    received_signals: list[int] = []

    def handle_signal(signal_number: int, frame: object) -> None:
        received_signals.append(signal_number)
        signal.signal(signal_number, previous_handlers[signal_number])

    previous_handlers = {
        int(signal_number): signal.getsignal(signal_number)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    for signal_number in previous_handlers:
        signal.signal(signal_number, handle_signal)
    try:
        yield lambda: bool(received_signals)
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
