"""Keeps the baselines' scores, which are most of scoring and the same for every model."""

import contextlib
import dataclasses
import hashlib
import json
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bbjax.config.keys import EvalSettings
from bbjax.datasets.base import Dataset
from bbjax.datasets.trajectories import Trajectories
from bbjax.errors import UserError
from bbjax.evaluation.scoring import Scorer
from bbjax.files import cache_folder, write_text
from bbjax.metrics.base import Forecast

Summaries = dict[str, Any]

# Taken now: the files may be edited while a model trains, and the code that runs is still this.
_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
_CODE = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()


def key_of(
    dataset: Dataset,
    videos: Trajectories,
    scorer: Scorer,
    scoring: EvalSettings,
    mean_frame: Forecast | None,
) -> str:
    """A digest of all that the scores depend on; empty if that includes a user's code."""
    world = getattr(dataset, "world", None)
    if scorer.functions or not type(world or dataset).__module__.startswith("bbjax."):
        return ""
    test = dataclasses.replace(scoring, videos=0, long_videos=0, long_steps=0, samples=0)
    described = world, test, videos.value_range, videos.scale, scorer.metrics.description
    # Clips that overlap would be read many times over.
    content = videos.with_items(videos.items[:: dataset.overlap]).fingerprint
    content += dataset.fingerprint * (dataset.overlap > 1)
    digest = hashlib.sha256(
        repr((_CODE, content, len(videos), dataset.overlap, described)).encode()
    )
    grey = np.full((1, 1, *videos.frame_shape), 0.5, np.float32)
    mean = mean_frame(grey, 1) if mean_frame else grey
    for array in (mean, dataset.shown(grey, 0), *videos.states.values()):
        digest.update(array.tobytes())
    return digest.hexdigest()[:32]


def _path(key: str) -> Path:
    return cache_folder() / "baselines" / f"{key}.json"


@contextlib.contextmanager
def cached(
    key: str, compute: Callable[[Callable[[], bool]], Summaries], aside: bool
) -> Iterator[Callable[[], Summaries]]:
    """Yields a function that gives the stored scores, or else computes and stores them.

    `compute` may stop once its argument returns false. With `aside` it starts now, on a thread.
    """
    stored, left = None, threading.Event()
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        stored = json.loads(_path(key).read_bytes()) if key else None

    def computed() -> Summaries:
        found = compute(lambda: not left.is_set())
        if key and not left.is_set():
            # A home folder may be full, not ours to write, or missing.
            with contextlib.suppress(OSError, RuntimeError, UserError):
                write_text(_path(key), json.dumps(found, default=lambda array: array.tolist()))
        return found

    if stored or not (key and aside):
        yield lambda: stored or computed()
        return
    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(computed).result
        finally:
            left.set()
