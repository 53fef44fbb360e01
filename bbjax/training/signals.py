"""Lets long work choose when Ctrl-C and SIGTERM stop it."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def handling_signals(handler: Any, *numbers: int) -> Iterator[None]:
    """Only the main thread can set a handler. The earlier ones are set again at the end."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if on_main_thread}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, so that the caller can save before it stops."""
    received: list[int] = []
    with handling_signals(lambda number, _: received.append(number), signal.SIGINT, signal.SIGTERM):
        yield received
