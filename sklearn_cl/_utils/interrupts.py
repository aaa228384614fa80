"""Deferral of SIGINT (Ctrl-C) until a model is between two updates."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def defer_interrupts() -> Iterator[Callable[[], None]]:
    """Yield a function to call at safe points, where a pending SIGINT is then handled.

    A second SIGINT is handled immediately.
    """
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return
    pending_signals: list[tuple] = []

    def dispatch_pending_signal() -> None:
        if pending_signals:
            handler(*pending_signals.pop())

    def queue_signal(*arguments: object) -> None:
        dispatch_pending_signal()
        pending_signals.append(arguments)

    signal.signal(signal.SIGINT, queue_signal)
    try:
        yield dispatch_pending_signal
    finally:
        signal.signal(signal.SIGINT, handler)
    dispatch_pending_signal()
