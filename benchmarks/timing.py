"""Times contenders in turns, each in a process of its own, so that its memory is its own."""

import contextlib
import importlib
import multiprocessing
import re
import resource
import statistics
import time
from collections.abc import Collection, Mapping
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

from bbjax.main import keep_freed_memory

Contender = tuple[str, str, tuple[Any, ...]]  # A module, its function that makes a task, arguments.

_ROUND_SECONDS = 0.4
_ENOUGH_SECONDS = 25  # After these, three rounds will do.
_current: dict[str, Any] = {}


def _prepare(module: str, function: str, arguments: tuple[Any, ...]) -> float:
    keep_freed_memory()  # As the command does. Every contender gets the same.
    _current["side"] = importlib.import_module(module)
    _current["task"] = getattr(_current["side"], function)(*arguments)
    return _round(0)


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


def in_turns(
    contenders: Mapping[str, Contender],
    rounds: int,
    together: bool = False,
    optional: Collection[str] = (),
) -> dict[str, dict[str, Any]]:
    """Each one's seconds for a call, its seconds of compiling, and its peak memory.

    They may compile `together`. An `optional` one that fails to start is left out, with a line.
    """
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in contenders}
        starts = {}
        for name, pool in pools.items():
            starts[name] = pool.submit(_prepare, *contenders[name])
            wait([] if together else [starts[name]])
        for name in starts.keys() & optional:
            if error := starts[name].exception():
                print(f"{name} is left out: {error!r:.200}", flush=True)
                del pools[name]
        first = {name: starts[name].result() for name in pools}
        times, began = [], time.monotonic()
        while len(times) < rounds and (
            len(times) < 3 or time.monotonic() - began < _ENOUGH_SECONDS
        ):
            times.append(
                {n: pool.submit(_round, _ROUND_SECONDS).result() for n, pool in pools.items()}
            )
        return {
            name: {
                "seconds": _spread([found[name] for found in times]),
                "compile_seconds": max(0, first[name] - statistics.median(t[name] for t in times)),
                "peak_gigabytes": pool.submit(_peak_bytes).result() / 1e9,
            }
            for name, pool in pools.items()
        }


def _spread(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}
