"""A user's own videos, split into those to train on, to validate and to test."""

import functools
import logging
from collections.abc import Callable

import numpy as np

from bbjax.config.keys import SPLITS, DataSettings
from bbjax.data.measures import Measures
from bbjax.data.source import Source
from bbjax.data.videos import Video, Videos, fingerprint
from bbjax.errors import require

log = logging.getLogger(__name__)

IN_MEMORY = "<arrays "  # `data.path` starts so in a run that was given arrays.
_SAMPLE_VIDEOS = 16


class Recordings(Source):
    """Videos from files or arrays.

    Args:
        data: The `data.*` keys.
        videos: All of them.
        clip_frames: How long the clips are in training, and in scoring.
        recognise: Gives the measures that suit a sample of true videos.
    """

    def __init__(
        self,
        data: DataSettings,
        videos: Videos,
        clip_frames: tuple[int, int],
        recognise: Callable[[np.ndarray], Measures],
    ) -> None:
        super().__init__(data)
        self.name, self._videos, self._recognise = data.path, videos, recognise
        self.frame_shape, self.value_range = videos.frame_shape, videos.value_range
        self._splits = split_videos(videos, *clip_frames)

    def split(self, name: str, limit: int = 0) -> Videos:
        return self._splits[name].head(limit or self.count(name))

    def count(self, split: str) -> int:
        return len(self._splits[split])

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(self._videos)

    def measures(self, videos: Videos) -> Measures:
        return self._recognise(videos.read(0, _SAMPLE_VIDEOS))

    def require_unseen(self, split: str, clip_frames: tuple[int, int]) -> None:
        """Refuses a split with frames on which a run with such clips has trained."""
        seen = split_videos(self._videos, *clip_frames)["train"].items
        ends = {(id(video.array), video.index): video.start + video.length for video in seen}
        held = self._splits[split].items
        require(
            all(video.start >= ends.get((id(video.array), video.index), 0) for video in held),
            "clips of this length would reach into this run's training frames: "
            "change eval.horizon, or give other videos in data.path",
        )


def split_videos(videos: Videos, train_frames: int, eval_frames: int) -> dict[str, Videos]:
    """Splits 80 / 10 / 10 in order: by video or, with fewer than three videos, by time."""
    needed = max(train_frames, eval_frames)
    items = [video for video in videos.items if video.length >= needed]
    if len(items) < len(videos):
        log.warning("Leaving out %d videos of under %d frames.", len(videos) - len(items), needed)
    if len(items) >= 3:
        held = max(1, len(items) // 10)
        parts = [items[: -2 * held], items[-2 * held : -held], items[-held:]]
    else:
        cut = functools.partial(_split_by_time, train_frames=train_frames, eval_frames=eval_frames)
        parts = [list(part) for part in zip(*map(cut, items), strict=True)]
    parts[1:] = [_equal_pieces(part, eval_frames) for part in parts[1:]]
    how = "video" if len(items) >= 3 else "time"
    log.info("Split by %s: %d to train on, %d to validate, %d to test.", how, *map(len, parts))
    return {split: videos.with_items(part) for split, part in zip(SPLITS, parts, strict=True)}


def _split_by_time(video: Video, train_frames: int, eval_frames: int) -> tuple[Video, ...]:
    held = max(eval_frames, video.length // 10)
    rest = video.length - 2 * held
    require(
        rest >= train_frames,
        f"a recording of {video.length} frames is too short to split by time: it needs "
        f"{train_frames} to train on and twice {eval_frames} (eval.context + eval.horizon)",
    )
    return video.span(0, rest), video.span(rest, held), video.span(rest + held, held)


def _equal_pieces(items: list[Video], frames: int) -> list[Video]:
    lengths = {video.length for video in items}
    if len(lengths) == 1 and lengths.pop() < 2 * frames:
        return items
    return [v.span(at, frames) for v in items for at in range(0, v.length - frames + 1, frames)]
