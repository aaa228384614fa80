"""Connect to a Dask cluster, and score flow files on its workers."""

import pickle
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from .._utils.option_names import use_option_names
from ..io import Flows
from ._errors import OPTION_NAMES
from ._score_job import ScoredChunk, ScoreJob
from ._terminal import print_stderr

CONNECT_TIMEOUT_SECONDS = 10  # before an unreachable scheduler is reported as an error

WarningRecords = list[tuple[str, type[Warning]]]  # message and category
ReadResult = tuple[list[Flows], WarningRecords]  # a file's chunks, and the reader's warnings


@contextmanager
def open_dask_client(address: str) -> Iterator[Any]:
    """Yield a Dask client, and convert connection and worker failures to ValueError."""
    try:
        import distributed
    except ImportError:
        raise ImportError("--scheduler needs the 'dask' extra: pip install '.[dask]'") from None
    warnings.filterwarnings("ignore", "Sending large graph")  # every task needs the pickled model
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            print_stderr(f"Waiting for a worker to join {address}.")
        try:
            yield client
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise ValueError(f"The cluster could not finish the work: {error}") from None


def score_on_cluster(
    job: ScoreJob, scorer: Any, files: list[str], address: str
) -> Iterator[ScoredChunk]:
    """Score the files in parallel. Only the host context is passed from one file to the next."""
    with open_dask_client(address) as client:
        from dask import delayed

        scorer_bytes = delayed(pickle.dumps(scorer))  # each task unpickles its own scorer
        tasks = []
        for file_name in files:
            read_result = delayed(_read_file)(job, file_name, str(Path(file_name).absolute()))
            tasks.append(delayed(_score_file)(job, scorer_bytes, read_result))
            scorer_bytes = delayed(_update_host_context)(scorer_bytes, read_result)
        futures = client.compute(tasks)
        while futures:
            chunks, warning_records = futures.pop(0).result()
            for message, category in warning_records:
                warnings.warn(message, category, stacklevel=1)
            yield from chunks


class _WorkerOptionNames:
    """Keeps `OPTION_NAMES` active in a worker process while any of its threads runs a task.

    `use_option_names` is process-wide, so concurrent tasks must not enter and exit it separately.
    """

    def __init__(self) -> None:
        self._lock, self._exit_stack, self._task_count = threading.Lock(), ExitStack(), 0

    @contextmanager
    def enable_for_task(self) -> Iterator[None]:
        with self._lock:
            if self._task_count == 0:
                self._exit_stack.enter_context(use_option_names(OPTION_NAMES))
            self._task_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._task_count -= 1
                if self._task_count == 0:
                    self._exit_stack.close()


_worker_option_names = _WorkerOptionNames()


def _read_file(job: ScoreJob, file_name: str, path: str) -> ReadResult:
    with (
        _worker_option_names.enable_for_task(),
        warnings.catch_warnings(record=True) as caught_warnings,
    ):
        chunks = list(job.read_file(file_name, path))
    # Workers open the absolute path, but a warning must name the file as the user did.
    return chunks, [
        (str(warning.message).replace(path, file_name), warning.category)
        for warning in caught_warnings
    ]


def _update_host_context(scorer_bytes: bytes, read_result: ReadResult) -> bytes:
    scorer = pickle.loads(scorer_bytes)
    for flows in read_result[0]:
        scorer.observe(flows)
    return pickle.dumps(scorer)


def _score_file(
    job: ScoreJob, scorer_bytes: bytes, read_result: ReadResult
) -> tuple[list[ScoredChunk], WarningRecords]:
    chunks, warning_records = read_result
    with (
        _worker_option_names.enable_for_task(),
        warnings.catch_warnings(record=True) as caught_warnings,
    ):
        scored_chunks = list(job.score_chunks(chunks, pickle.loads(scorer_bytes)))
    return scored_chunks, warning_records + [
        (str(warning.message), warning.category) for warning in caught_warnings
    ]
