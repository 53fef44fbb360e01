"""The train, validation and test videos that a config describes."""

import dataclasses
import functools
import logging

import numpy as np
from tqdm import tqdm

from bbjax.data.reader import read_videos
from bbjax.data.simulation import SPLITS, Clips, simulate_split
from bbjax.data.videos import Video, Videos, videos_in
from bbjax.errors import require
from bbjax.settings import DataSettings, Settings

log = logging.getLogger(__name__)


def load_split(settings: Settings, split: str, limit: int = 0) -> Videos:
    """The first `limit` videos of a split, or all. Held-out videos are all of one length."""
    data = settings.data
    if data.path:
        videos = _user_splits(settings)[split]
        return videos.head(limit or len(videos))
    clips = load_clips(data, split, limit)
    items = videos_in(clips.frames, "NTHWC")
    return Videos(items, clips.frames.shape[2:], (0, 255), clips.positions, clips.velocities)


def load_clips(data: DataSettings, split: str, limit: int = 0) -> Clips:
    """A split of the simulated dataset, with uint8 frames."""
    count = min(limit or data.videos_in(split), data.videos_in(split))
    if data.source == "tfds":
        from bbjax.data.tfds_builder import read_split  # TFDS takes seconds to import.

        examples = read_split(data, split, count)
    else:
        examples = simulate_split(data, split, count)
    frames = np.empty((count, data.frames, data.size, data.size, 1), np.uint8)
    clips = Clips(frames, *np.empty((2, count, data.frames, data.balls, 2)))
    bar = tqdm(examples, f"{split} videos", count, leave=False, disable=None, delay=1)
    for index, example in enumerate(bar):
        for name, array in clips._asdict().items():
            array[index] = example[name]
    return clips


def require_unseen(scoring: Settings, training: Settings) -> None:
    """Refuses to score frames that were trained on, as longer clips would by moving the split."""
    longer = scoring.eval.clip_frames > training.eval.clip_frames
    if not (longer and scoring.data.path and scoring.data.path == training.data.path):
        return
    seen = load_split(dataclasses.replace(training, data=scoring.data), "train")
    ends = {(id(video.array), video.index): video.start + video.length for video in seen.items}
    held = load_split(scoring, scoring.eval.split)
    require(
        all(video.start >= ends.get((id(video.array), video.index), 0) for video in held.items),
        f"clips of {scoring.eval.clip_frames} frames would reach into this run's training frames: "
        "lower eval.horizon, or give other videos in data.path",
    )


@functools.lru_cache(maxsize=1)  # Reading checks every value, so do it once for all splits.
def _user_videos(data: DataSettings) -> Videos:
    return read_videos(data.path, data.layout, data.key, data.range, flag="--config.data.")


_last_split: dict[tuple[DataSettings, int, int], dict[str, Videos]] = {}


def _user_splits(settings: Settings) -> dict[str, Videos]:
    key = (settings.data, settings.train.clip_frames, settings.eval.clip_frames)
    if key not in _last_split:
        videos = _user_videos(settings.data)
        settings.require_frames(int(videos.lengths.max()))
        _last_split.clear()
        _last_split[key] = split_videos(videos, *key[1:])
    return _last_split[key]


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
