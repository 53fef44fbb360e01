"""Times contenders in turns, each in a process of its own, so that its memory is its own."""

import importlib
import multiprocessing
import re
import resource
import statistics
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from bbjax.main import keep_freed_memory

_ENOUGH_SECONDS = 25  # After these, three rounds will do.
_current: dict[str, Any] = {}


def _prepare(module: str, function: str, arguments: tuple[Any, ...]) -> float:
    keep_freed_memory()  # As the command does. Every contender gets the same.
    _current["side"] = importlib.import_module(module)
    start = time.perf_counter()  # A CUDA graph is compiled as its task is made.
    _current["task"] = getattr(_current["side"], function)(*arguments)
    _current["task"]()
    return time.perf_counter() - start


def _round(least_seconds: float) -> float:
    """The seconds for one call, from as many as fit."""
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < least_seconds:
        _current["task"]()
        calls += 1
    return (time.perf_counter() - start) / calls


def _resident_bytes() -> int:
    """This process's peak. On Linux, `getrusage` would count its parent's size at the fork."""
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return 1024 * int(peak[1]) if peak else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _peak_bytes() -> int:
    return _current["side"].device_bytes() or _resident_bytes()


class Contender(ProcessPoolExecutor):
    """A process that has made `module.function(*arguments)`, which is a task, and run it once."""

    def __init__(self, module: str, function: str, *arguments: Any) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))
        try:
            self.first_seconds = self.submit(_prepare, module, function, arguments).result()
        except BaseException:
            self.shutdown()
            raise


def in_turns(
    contenders: Mapping[str, Contender], rounds: int, round_seconds: float
) -> dict[str, dict[str, Any]]:
    """Each one's seconds for a call, its seconds of compiling, and its peak memory. Ends them."""
    times, began, found = [], time.monotonic(), {}
    while len(times) < rounds and (len(times) < 3 or time.monotonic() - began < _ENOUGH_SECONDS):
        times.append({n: c.submit(_round, round_seconds).result() for n, c in contenders.items()})
    for name, contender in contenders.items():
        seconds = _spread([own[name] for own in times])
        found[name] = {
            "seconds": seconds,
            "compile_seconds": max(0, contender.first_seconds - seconds["median"]),
            "peak_gigabytes": contender.submit(_peak_bytes).result() / 1e9,
        }
        contender.shutdown(wait=False)
    return found


def _spread(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}
