"""Training batches. Each depends only on the seed and its step, so a resumed run repeats them."""

import collections
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bbjax.data.videos import Videos, add_noise
from bbjax.settings import Settings

_BATCHES_AHEAD = 2


class Batches:
    """Cuts `[batch, T, H, W, C]` clips, going through the videos in a new order each epoch."""

    def __init__(self, videos: Videos, settings: Settings) -> None:
        self._videos, self._settings = videos, settings
        # The paper's habit of using only a video's first frames would waste a user's recording.
        self._at_start = settings.train.clip_start == "first" and not settings.data.path
        # A longer video comes up more often in an epoch, so that all frames count about alike.
        lengths = videos.lengths
        self._slots = np.repeat(
            np.arange(len(videos)), np.rint(lengths / lengths.min()).astype(int)
        )
        self._epoch_order = functools.lru_cache(maxsize=2)(self._shuffle)

    def __call__(self, step: int) -> np.ndarray:
        size = self._settings.train.batch_size
        rng = np.random.default_rng([self._settings.seed, 1, step])
        clips = np.stack([self._clip(step * size + offset, rng) for offset in range(size)])
        return add_noise(self._videos.to_unit(clips), self._settings.data.noise, rng)

    def _shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._settings.seed, 0, epoch]).permutation(self._slots)

    def _clip(self, number: int, rng: np.random.Generator) -> np.ndarray:
        train = self._settings.train
        epoch, place = divmod(number, len(self._slots))
        video = self._videos.items[self._epoch_order(epoch)[place]]
        start = 0 if self._at_start else int(rng.integers(video.length - train.clip_frames + 1))
        clip = video.span(start, train.clip_frames).raw()
        return _random_symmetry(clip, rng) if train.augment else clip


def _random_symmetry(clip: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rows, columns, transpose = rng.choice((-1, 1), 3)
    clip = clip[:, ::rows, ::columns]
    return clip.swapaxes(1, 2) if transpose < 0 and clip.shape[1] == clip.shape[2] else clip


def prefetch(make: Callable[[int], np.ndarray], steps: range) -> Iterator[np.ndarray]:
    """Yields `make(step)` for each step, working ahead in a thread."""
    with ThreadPoolExecutor(1) as pool:
        pending = collections.deque(pool.submit(make, step) for step in steps[:_BATCHES_AHEAD])
        for step in steps[_BATCHES_AHEAD:]:
            pending.append(pool.submit(make, step))
            yield pending.popleft().result()
        yield from (future.result() for future in pending)
