"""Training batches. Each depends only on the seed and its step, so a resumed run repeats them."""

import functools

import numpy as np

from bbjax.config.keys import Settings
from bbjax.data.videos import Videos, add_noise


class Batches:
    """Cuts `[batch, T, H, W, C]` clips, going through the videos in a new order each epoch."""

    def __init__(self, videos: Videos, settings: Settings) -> None:
        self.videos, self.noise, self._settings = videos, settings.data.noise, settings
        self.frame_shape = settings.train.cropped(videos.frame_shape)
        self.varies = settings.train.vary and not videos.scale
        # The paper's habit of using only a video's first frames would waste a user's recording.
        self._at_start = settings.train.clip_start == "first" and not settings.data.path
        # A longer video comes up more often in an epoch, so that all frames count about alike.
        lengths = videos.lengths
        self._slots = np.repeat(
            np.arange(len(videos)), np.rint(lengths / lengths.min()).astype(int)
        )
        self._epoch_order = functools.lru_cache(maxsize=2)(self._shuffle)

    def __call__(self, step: int) -> np.ndarray:
        picks, rng = self._draw(step)
        clips = np.stack([self._clip(self._window(rng), *pick) for pick in picks.tolist()])
        clips = self.videos.to_unit(clips)
        clips = np.stack([_varied(clip, rng) for clip in clips]) if self.varies else clips
        return add_noise(clips, self.noise, rng)

    def picks(self, step: int) -> np.ndarray:
        """`[batch, 5]`: each clip's video, its first frame, and -1 for each reflection to make."""
        return self._draw(step)[0]

    def _draw(self, step: int) -> tuple[np.ndarray, np.random.Generator]:
        size = self._settings.train.batch_size
        rng = np.random.default_rng([self._settings.seed, 1, step])
        picks = [self._pick(step * size + offset, rng) for offset in range(size)]
        return np.array(picks, np.int32), rng

    def _shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._settings.seed, 0, epoch]).permutation(self._slots)

    def _pick(self, number: int, rng: np.random.Generator) -> tuple[int, ...]:
        train = self._settings.train
        epoch, place = divmod(number, len(self._slots))
        video = self._epoch_order(epoch)[place]
        starts = self.videos.items[video].length - train.clip_frames + 1
        start = 0 if self._at_start else int(rng.integers(starts))
        return video, start, *(rng.choice((-1, 1), 3) if train.augment else (1, 1, 1))

    def _window(self, rng: np.random.Generator) -> list[slice]:
        if self.frame_shape == self.videos.frame_shape:
            return []
        spare = np.subtract(self.videos.frame_shape, self.frame_shape)[:2]
        corner = zip(rng.integers(spare + 1).tolist(), self.frame_shape, strict=False)
        return [slice(start, start + side) for start, side in corner]

    def _clip(
        self, window: list[slice], video: int, start: int, rows: int, columns: int, transpose: int
    ) -> np.ndarray:
        clip = self.videos.items[video].span(start, self._settings.train.clip_frames).raw(*window)
        clip = clip[:, ::rows, ::columns]
        return clip.swapaxes(1, 2) if transpose < 0 and clip.shape[1] == clip.shape[2] else clip


def _varied(clip: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """In other colours, and forward or back, lest a short film be learnt by heart."""
    contrast, (time, sign) = rng.uniform(0.5, 1), rng.choice((-1, 1), 2).tolist()
    centred = clip[::time, ..., rng.permutation(clip.shape[-1])] - 0.5
    return 0.5 + sign * contrast * centred + (1 - contrast) * rng.uniform(-0.5, 0.5)
