"""A user's own videos as a source."""

import dataclasses
import hashlib
import logging
import math
from collections.abc import Callable

import numpy as np

from bbjax.config.keys import SPLITS, DataSettings
from bbjax.datasets.base import Dataset
from bbjax.datasets.manifest import Manifest
from bbjax.datasets.scaling import fitted
from bbjax.datasets.splits import Spans, assign, equal_pieces
from bbjax.datasets.trajectories import Trajectories, blocks
from bbjax.errors import require
from bbjax.metrics.base import MetricSet

log = logging.getLogger(__name__)

IN_MEMORY = "<arrays "  # `data.path` starts so in a run that was given arrays.


class Recordings(Dataset):
    """Videos from files or arrays.

    Args:
        data: The `data.*` keys.
        videos: All of them.
        spans: The frames of each split.
        eval_frames: The length of a clip in scoring.
        recognise: Gives the measures that suit a sample of true videos.
        fit: The kinds of scale to fit to the training split; empty to leave the videos as they are.
    """

    is_recorded = True

    def __init__(
        self,
        data: DataSettings,
        videos: Trajectories,
        spans: Spans,
        eval_frames: int,
        recognise: Callable[[np.ndarray], MetricSet],
        fit: str = "",
    ) -> None:
        super().__init__(data)
        if fit:
            train = _cut(videos, spans, eval_frames)["train"].items
            frames = (block for v in train for block in blocks(v, math.prod(videos.frame_shape)))
            videos = dataclasses.replace(videos, scale=fitted(frames, videos.labels, fit))
        self.scale, self.has_gaps = videos.scale, videos.has_gaps
        self.name, self._videos, self._recognise = data.path, videos, recognise
        self.frame_shape, self.value_range = videos.frame_shape, videos.value_range
        self.manifest: Manifest = Manifest.of(videos, spans)
        self._splits, self._eval_frames = _cut(videos, spans, eval_frames), eval_frames
        if copies := self._seen("test", self.manifest):
            log.warning("The test video %s is a copy of one in another split.", copies[0])

    def split(self, name: str, limit: int = 0) -> Trajectories:
        require(
            self.count(name),
            f"clips of {self._eval_frames} frames are longer than this run's {name} frames, and "
            "would reach into its training frames: lower eval.horizon, or give another data.path",
        )
        return self._splits[name].head(limit or self.count(name))

    def count(self, split: str) -> int:
        return len(self._splits[split])

    @property
    def fingerprint(self) -> str:
        digests, spans = self.manifest.digests, self.manifest.spans
        frames = [[(digests[video], *rest) for video, *rest in spans[split]] for split in SPLITS]
        return hashlib.sha256(repr(frames).encode()).hexdigest()[:16]

    def metrics(self, videos: Trajectories) -> MetricSet:
        return self._recognise(next(videos.groups())[1].read())

    def require_unseen(self, split: str, trained_on: Manifest) -> None:
        """Refuses a split with frames on which another run has trained."""
        seen = self._seen(split, trained_on)
        require(
            not seen,
            f"this model's run has seen {seen and seen[0]}, which is a {split} video here",
        )

    def _seen(self, split: str, manifest: Manifest) -> list[str]:
        trained, spans = manifest.frames_before(split), self.manifest.spans[split]
        videos = ((self._videos.items[span.video], span.start) for span in spans)
        return [video.name for video, start in videos if start < trained.get(video.digest, 0)]


def _cut(videos: Trajectories, spans: Spans, eval_frames: int) -> dict[str, Trajectories]:
    parts = {
        s: [videos.items[n].span(start, length) for n, start, length in spans[s]] for s in SPLITS
    }
    parts |= {split: equal_pieces(parts[split], eval_frames) for split in SPLITS[1:]}
    return {split: videos.with_items(part) for split, part in parts.items()}


def split_videos(
    videos: Trajectories, train_frames: int, eval_frames: int
) -> dict[str, Trajectories]:
    """The three splits at the usual shares."""
    return _cut(videos, assign(videos.items, (train_frames, eval_frames)), eval_frames)
