"""Execution of a generator in a subprocess, with memory sampling and a timeout."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any

import joblib
import psutil
from threadpoolctl import threadpool_limits

BYTES_PER_MB = 1e6
# Constructing the first optimizer imports this, which takes longer than many fits.
TORCH_INTERNALS = "torch._dynamo"


@dataclass
class SubprocessResult:
    """The status, output and memory samples of a subprocess, however it terminated."""

    status: str = ""  # finished, failed, died or timed out
    error: str = ""
    yielded: list[Any] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    memory: list[dict[str, float]] = field(default_factory=list)
    peak_mb: float = 0


def run_in_subprocess(
    function: Callable[[Any, Any], Iterator],
    model: Any,
    data: Any,
    timeout: float | None = None,
    cpus: Sequence[int] | None = None,
) -> SubprocessResult:
    """Exhaust ``function(model, data)`` in a subprocess, which has exited when this returns."""
    try:  # by value if necessary, to support classes from a script or notebook
        pickled_model = pickle.dumps(joblib.wrap_non_picklable_objects(model, keep_wrapper=False))
    except Exception as error:
        return SubprocessResult("failed", _format_exception(error))
    context = _get_process_context()
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(
        target=_run_worker, args=(sender, function, pickled_model, data, cpus)
    )
    with receiver:
        try:
            with sender:
                _start_process(process)
            result = _poll_process(process, receiver, timeout or float("inf"))
        except BrokenPipeError:  # the process exited before it received its arguments
            result = SubprocessResult("died")
        finally:
            _kill_process_tree(process)
    if result.status == "died":
        exit_code = process.exitcode or 0
        result.error = (
            f"Ended by signal {-exit_code}." if exit_code < 0 else f"Exited with code {exit_code}."
        )
    return result


def _get_process_context() -> Any:
    """Return a forkserver context that preloads the slow imports, or spawn if unsupported."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    preloaded_modules = [
        name for name in sys.modules if name.startswith(("sklearn_cl.", "sklearn."))
    ]
    if "torch" in sys.modules:
        preloaded_modules.append(TORCH_INTERNALS)
    context.set_forkserver_preload(preloaded_modules)
    return context


def _start_process(process: Any) -> None:
    # Hide __main__, or the child would needlessly re-execute the caller's script.
    main_module, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        process.start()
    finally:
        sys.modules["__main__"] = main_module


def _poll_process(process: Any, receiver: Any, timeout: float) -> SubprocessResult:
    receiver.poll(None)  # import time does not count toward the timeout
    result, start = SubprocessResult(), time.monotonic()
    while not result.status:
        elapsed = time.monotonic() - start
        poll_interval = min(max(elapsed / 200, 0.01), 1)  # long runs are sampled less often
        if elapsed > timeout:
            result.status, result.error = "timed out", f"Stopped after {timeout:g} seconds."
        elif receiver.poll(min(poll_interval, timeout - elapsed)):
            try:
                message_type, value, sample, peak_mb = receiver.recv()
            except EOFError, OSError:
                process.join(1)
                result.status = "died"
                continue
            result.memory.append(sample | {"wall_seconds": time.monotonic() - start})
            result.peak_mb = max(result.peak_mb, peak_mb, sample["resident_mb"])
            if message_type in ("yielded", "warnings"):
                getattr(result, message_type).append(value)
            elif message_type != "started":
                result.status, result.error = message_type, value
        elif result.memory:
            with suppress(psutil.Error):
                if (sample := _sample_resource_usage(process.pid))[
                    "resident_mb"
                ]:  # zero once it has died
                    result.memory.append(sample | {"wall_seconds": time.monotonic() - start})
                    result.peak_mb = max(result.peak_mb, sample["resident_mb"])
    return result


def _kill_process_tree(process: Any) -> None:
    if not process.is_alive():
        return
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    process.kill()
    process.join()


def _sample_resource_usage(pid: int) -> dict[str, float]:
    process = psutil.Process(pid)
    memory, cpu = process.memory_info(), process.cpu_times()
    sizes = {"resident_mb": memory.rss / BYTES_PER_MB, "virtual_mb": memory.vms / BYTES_PER_MB}
    return {"cpu_seconds": cpu.user + cpu.system, **sizes}


def _format_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


# The functions below run in the child process.


def _run_worker(
    sender: Any, function: Callable, pickled_model: bytes, data: Any, cpus: Any
) -> None:
    def send_message(message_type: str, value: Any = "") -> None:
        sender.send(
            (message_type, value, _sample_resource_usage(os.getpid()), _get_peak_memory_mb())
        )

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    warnings.showwarning = lambda message, *_, **__: send_message("warnings", str(message))
    try:
        model = pickle.loads(pickled_model)
        if "torch" in sys.modules:
            import_module(TORCH_INTERNALS)
        if cpus:
            _set_cpu_affinity(cpus)
        send_message("started")
        with joblib.parallel_config("threading"):  # work in other processes would go unmeasured
            for value in function(model, data):
                send_message("yielded", value)
        send_message("finished")
    except Exception as error:
        send_message("failed", _format_exception(error))


def _set_cpu_affinity(cpus: Sequence[int]) -> None:
    psutil.Process().cpu_affinity(list(cpus))
    threadpool_limits(len(cpus))
    if torch := sys.modules.get("torch"):  # threadpoolctl does not detect torch's bundled MKL
        torch.set_num_threads(len(cpus))


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _get_peak_memory_mb() -> float:
    """Return the operating system's peak resident size, which includes spikes between samples."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / BYTES_PER_MB
    import resource

    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / BYTES_PER_MB
