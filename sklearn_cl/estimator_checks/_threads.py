"""Checks of concurrent prediction."""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from operator import attrgetter
from typing import Any

import numpy as np
from sklearn.base import clone

from ._support import make_rows

THREAD_COUNT = 4  # concurrent callers in each check
BATCH_METHODS = ("predict", "predict_proba", "decision_function", "attack_scores")
_LIBRARIES = ("joblib", "narwhals", "numpy", "pandas", "scipy", "sklearn", "threadpoolctl", "torch")
_UNTRACED_PACKAGES = sys.stdlib_module_names.union(_LIBRARIES)


def check_prediction_is_thread_safe(learner: Any) -> None:
    X, y = make_rows(300, 3)
    model = clone(learner).fit(X, y)
    # Rows between the classes, whose probabilities differ most from each other.
    rows = ((X[:48] + X[48:96]) / 2).astype(np.float32)
    for name in BATCH_METHODS:
        if hasattr(model, name):
            assert_thread_safe(model, attrgetter(name), np.split(rows, THREAD_COUNT), name)
    assert_thread_safe(model, lambda copy: copy.row_predictor(), list(rows), "row_predictor()")


def assert_thread_safe(
    model: Any, get_function: Callable[[Any], Callable], inputs: Sequence, description: str
) -> None:
    """Assert that `get_function(model)` returns the same for `inputs` in one thread and in many.

    Each side uses its own copy of `model`, so that the threads also race to fill its caches.
    """
    expected = [deepcopy(result) for result in map(get_function(deepcopy(model)), inputs)]
    results = map_concurrently(get_function(deepcopy(model)), inputs)
    for index, (actual, value) in enumerate(zip(results, expected, strict=True)):
        message = f"{description} differs between 1 and {THREAD_COUNT} threads for input {index}."
        np.testing.assert_equal(actual, value, err_msg=message)


def map_concurrently(function: Callable, inputs: Sequence) -> list:
    """Return `function` of each input, computed by `THREAD_COUNT` finely interleaved threads."""
    barrier = threading.Barrier(THREAD_COUNT, timeout=60)
    results: list = [None] * len(inputs)

    def run_worker(first_index: int) -> None:
        barrier.wait()
        previous_trace = sys.gettrace()
        sys.settrace(_switch_threads)
        try:
            for index in range(first_index, len(inputs), THREAD_COUNT):
                results[index] = function(inputs[index])
        finally:
            sys.settrace(previous_trace)

    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        list(executor.map(run_worker, range(THREAD_COUNT)))
    return results


def _switch_threads(frame: Any, event: str, argument: Any) -> Any:
    """Release the GIL before each line outside the numerical libraries and the standard library.

    A short ``sys.setswitchinterval`` alone misses most races when the cores are busy.
    """
    if event == "call":
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        return None if package in _UNTRACED_PACKAGES else _switch_threads
    time.sleep(0)
    return _switch_threads
