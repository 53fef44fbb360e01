"""Work on several cores, with its results in order and its memory bounded."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def in_order(jobs: Iterable[Callable[[], Item]], threads: int) -> Iterator[Item]:
    """Each job's result. Only one more job is taken than there are threads."""
    if threads <= 1:
        yield from (job() for job in jobs)
        return
    started: collections.deque[Future[Item]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for job in jobs:
            started.append(pool.submit(job))
            if len(started) > threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


def side_by_side(runs: Iterable[Iterator[Item]], threads: int) -> Iterator[Item]:
    """Chains runs that are not empty, while threads make the first items of the next few."""

    def start(run: Iterator[Item]) -> Callable[[], tuple[Item, Iterator[Item]]]:
        return lambda: (next(run), run)

    for first, rest in in_order(map(start, runs), threads):
        yield first
        yield from rest
