"""Context managers that change torch's global seed and thread count temporarily."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch
from threadpoolctl import OpenBLASController, ThreadpoolController

# Below this many weights a second thread gains little, and loses a lot when the cores are busy.
SINGLE_THREAD_MAX_WEIGHTS = 1_000_000

_GENERATOR_LOCK = threading.RLock()


@contextmanager
def seed_torch(rng: np.random.Generator, device: str | torch.device = "cpu") -> Iterator[None]:
    """Seed torch's global generators from `rng`, and restore their states on exit.

    Modules draw their initial weights and dropout masks from the global generator and accept no
    other, so a lock serializes the threads that use it.
    """
    seed = int(rng.integers(2**63))
    target, generators = torch.device(device), [torch.default_generator]
    if target.type == "cuda":
        torch.cuda.init()
        index = torch.cuda.current_device() if target.index is None else target.index
        generators.append(torch.cuda.default_generators[index])
    with _GENERATOR_LOCK, ExitStack() as stack:
        for generator in generators:
            stack.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        if target.type not in ("cpu", "cuda"):
            backend = torch.get_device_module(target.type)
            stack.callback(backend.set_rng_state, backend.get_rng_state())
            backend.manual_seed(seed)
        yield


class _ThreadLimit:
    """A limit of one thread for torch and BLAS, which several Python threads can hold at once.

    The thread count changes rounding, so it must not change during another holder's computation.
    torch's count is per thread. OpenBLAS's is process-wide, so only the last holder restores it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread_state = threading.local()
        self._holder_count = 0
        self._original_counts: dict[Any, int] = {}  # of the pools that the holders have limited

    def initialize_thread(self) -> None:
        """Keep a new thread from inheriting the limit: torch gives it the count last set."""
        if not hasattr(self._thread_state, "is_initialized"):
            with self._lock:
                if torch.get_num_threads() == 1 and torch in self._original_counts:
                    torch.set_num_threads(self._original_counts[torch])
            self._thread_state.is_initialized = True

    @contextmanager
    def acquire_limit(self) -> Iterator[None]:
        """Apply the limit until the block ends. Blocks may be nested."""
        limited_pools: dict[Any, int] = {}
        with self._lock:
            self._holder_count += 1
        try:
            with self._lock:
                for pool in _get_thread_pools():
                    if (thread_count := pool.get_num_threads()) != 1:
                        pool.set_num_threads(1)
                        if pool.get_num_threads() == 1:  # not if another thread controls OpenBLAS
                            limited_pools[pool] = self._original_counts[pool] = thread_count
            yield
        finally:
            with self._lock:
                self._holder_count -= 1
                for pool, thread_count in limited_pools.items():
                    if not _is_process_wide(pool):
                        pool.set_num_threads(thread_count)
                if not self._holder_count:
                    self._restore_process_wide_pools()

    def _restore_process_wide_pools(self) -> None:
        while self._original_counts:
            pool, thread_count = self._original_counts.popitem()
            if _is_process_wide(pool):
                # threadpoolctl ignores every thread but the first that set a count, until cleared.
                pool.clear_controlling_thread(force=True)
                pool.set_num_threads(thread_count)
                pool.clear_controlling_thread()


_THREAD_LIMIT = _ThreadLimit()


def limit_threads(n_weights: int) -> AbstractContextManager[None]:
    """Limit torch and BLAS to one thread if `n_weights` is below `SINGLE_THREAD_MAX_WEIGHTS`."""
    _THREAD_LIMIT.initialize_thread()
    return _THREAD_LIMIT.acquire_limit() if n_weights < SINGLE_THREAD_MAX_WEIGHTS else nullcontext()


@cache
def _get_thread_pools() -> list:
    return [torch, *ThreadpoolController().select(user_api="blas").lib_controllers]


def _is_process_wide(pool: Any) -> bool:
    return isinstance(pool, OpenBLASController) and pool.threading_layer != "openmp"


def is_device_available(device: str | torch.device) -> bool:
    """Return whether `device` exists on this machine."""
    device_type, _, index = str(device).partition(":")
    if device_type == "cpu":
        return True
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None or accelerator.type != device_type:
        return False
    return not index or (index.isdigit() and int(index) < torch.accelerator.device_count())
