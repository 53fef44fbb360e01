"""A user's own data as a dataset."""

import hashlib
import logging

import numpy as np

from bbjax.config.keys import SPLITS, Settings
from bbjax.datasets.balls.metrics import seen_in
from bbjax.datasets.base import Dataset
from bbjax.datasets.manifest import Manifest, are_among, are_blank
from bbjax.datasets.splits import equal_pieces
from bbjax.datasets.trajectories import Trajectories, Trajectory
from bbjax.errors import require
from bbjax.metrics.base import MetricSet

log = logging.getLogger(__name__)


class Recordings(Dataset):
    """Trajectories from files or arrays.

    A held-out clip is left out if a frame that it would score is also in an earlier split, or was
    in one of the run whose manifest is `trained_on`.
    """

    is_recorded = True

    def __init__(
        self,
        settings: Settings,
        name: str,
        whole: Trajectories,
        manifest: Manifest,
        trained_on: Manifest | None = None,
    ) -> None:
        super().__init__(settings.data)
        self.name, self.scale, self.has_gaps = name, whole.scale, whole.has_gaps
        self.frame_shape, self.value_range = whole.frame_shape, whole.value_range
        self.manifest: Manifest = manifest
        self._whole, self._scoring, self._trained_on = whole, settings.eval, trained_on
        spans = {
            split: [(n, whole.items[n].span(start, length)) for n, start, length in own]
            for split, own in manifest.spans.items()
        }
        self._splits = {"train": [item for _, item in spans["train"]]}
        for number, split in enumerate(SPLITS[1:], 1):
            earlier = [pair for before in SPLITS[:number] for pair in spans[before]]
            self._splits[split] = self._held_out(split, spans[split], earlier)

    def _held_out(
        self, split: str, spans: list[tuple[int, Trajectory]], earlier: list[tuple[int, Trajectory]]
    ) -> list[Trajectory]:
        context, frames = self._scoring.context, self._scoring.clip_frames
        if not earlier and spans and spans[0][1].dates is not None:  # An archive, to verify on.
            self.overlap = frames - 1
            clips = [
                (n, s.span(at, frames)) for n, s in spans for at in range(s.length - frames + 1)
            ]
        else:
            pieces = equal_pieces([span for _, span in spans], frames)
            clips = [(n, piece) for (n, _), own in zip(spans, pieces, strict=True) for piece in own]
        clips = [(n, clip) for n, clip in clips if self._can_start(clip)]
        if not clips:
            return []
        marks = np.stack([clip.marks[context:] for _, clip in clips])  # type: ignore[index]
        owners = np.array([n for n, _ in clips])
        seen = are_among(marks, self.manifest.seen_before(split, own=False))
        if known := self._trained_on:
            firsts = known.frames_before(split)
            trained = [
                c.start - self._whole.items[n].start < firsts.get(self._whole.items[n].digest, 0)
                for n, c in clips
            ]
            seen |= are_among(marks, known.seen_before(split)) | np.array(trained)[:, None]
        else:  # A recording that comes back to an earlier state of its own is no leak.
            shared = {n for n, _ in earlier} & {*owners.tolist()}
            for own in (None, *shared):
                rows = ~np.isin(owners, list(shared)) if own is None else owners == own
                if others := [span.marks for n, span in earlier if n != own]:
                    seen[rows] |= are_among(marks[rows], np.concatenate(others))  # type: ignore[arg-type]
        kept = [clip for (_, clip), leaks in zip(clips, seen, strict=True) if not leaks.any()]
        if split == self._scoring.split and len(kept) < len(clips):
            self.left_out = len(
                {
                    (n, mark)
                    for n, row in zip(owners, marks * seen, strict=True)
                    for mark in row
                    if mark
                }
            )
            log.warning(
                "Leaving out %d of %d %s clips, whose frames the model has seen.",
                len(clips) - len(kept),
                len(clips),
                split,
            )
        require(
            kept or (split != self._scoring.split and self._trained_on),
            f"every {split} clip in {self.name} has frames that the model has seen in training, "
            "so no score on it would be true: give other data",
        )
        return kept

    def _can_start(self, clip: Trajectory) -> bool:
        """With missed scans, a forecast still needs its last frame, one more, and any truth."""
        assert clip.marks is not None
        context, truth = np.split(~are_blank(clip.marks), [self._scoring.context])
        return bool(context[-1] and context.sum() >= min(2, len(context)) and truth.any())

    def split(self, name: str, limit: int = 0) -> Trajectories:
        require(
            self.count(name),
            f"{self.name} has no {name} clip of {self._scoring.clip_frames} frames outside its "
            "training frames: lower eval.horizon, or give another data.path",
        )
        return self._whole.with_items(self._splits[name][: limit or None])

    def count(self, split: str) -> int:
        return len(self._splits[split])

    @property
    def fingerprint(self) -> str:
        digests, spans = self.manifest.digests, self.manifest.spans
        frames = [[(digests[video], *rest) for video, *rest in spans[split]] for split in SPLITS]
        return hashlib.sha256(repr(frames).encode()).hexdigest()[:16]

    def metrics(self, videos: Trajectories) -> MetricSet:
        return seen_in(next(videos.groups())[1].read(), None)
