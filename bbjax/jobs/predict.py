"""Continues the videos in a file, into another."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bbjax.bars import bar
from bbjax.config.keys import MAX_HORIZON
from bbjax.data.io.ranges import usual_range
from bbjax.data.io.reader import open_videos
from bbjax.data.io.stored import Request
from bbjax.data.io.writer import MAX_MOVIE_VIDEOS, Piece, write_videos
from bbjax.errors import require
from bbjax.files import local_path
from bbjax.runs.trained import open_trained

log = logging.getLogger(__name__)


def predict_file(
    model: str | Path,
    source: str | Path,
    output: str | Path,
    horizon: int,
    context: int | None,
    seed: int,
    reading: tuple[str, str, str],
    builtin_only: bool,
) -> None:
    output, flag, (layout, key, given) = local_path(output), "--", reading
    require(1 <= horizon <= MAX_HORIZON, f"--horizon must be from 1 to {MAX_HORIZON:,}")
    require(context is None or context >= 1, "--context must be at least 1")
    _require_apart(output, local_path(source))
    trained = open_trained(model, builtin_only)
    predictor, recipe = trained.predictor(), trained.recipe
    last = context or recipe.settings.eval.context
    opened = open_videos(source, layout, Request(key, flag, recipe.frame_shape[:2], last))
    plain = opened.values.kind == "uint8" or usual_range(opened.values) == (0, 1)
    if not (given or recipe.manifest or plain):
        given = recipe.settings.data.range  # A run that stored no manifest may have been told one.
    limits = opened.range_for(given, flag, recipe.manifest)
    videos = opened.scaled(limits, flag, keep_colour=recipe.frame_shape[-1] == 3)
    shortest = int(videos.lengths.min())
    frames = context or min(shortest, last)
    require(frames <= shortest, f"--context is {frames}, but a video has only {shortest} frames")
    predictor.require_fitting((len(videos), frames, *videos.frame_shape))
    contexts = videos.with_items([v.span(v.length - frames, frames) for v in videos.items])
    shape = (len(videos), horizon, *videos.frame_shape)

    failed: set[int] = set()

    def pieces() -> Iterator[Piece]:
        with bar(total=shape[0] * shape[1], unit="frame", delay=1) as done:
            for first in range(0, len(videos), MAX_MOVIE_VIDEOS):
                group = contexts.read(first, MAX_MOVIE_VIDEOS)
                for video, frame, future in predictor.stream(group, horizon, seed, first):
                    failed.update(
                        first + video + np.flatnonzero(np.isnan(future.max((1, 2, 3, 4))))
                    )
                    yield Piece(first + video, frame, future)
                    done.update(np.prod(future.shape[:2]))

    write_videos(output, shape, pieces())
    if failed:
        log.warning("The model predicts NaN on %d of %d videos.", len(failed), len(videos))
    log.info("Wrote %s: %d frames after the last %d of each video.", output, horizon, frames)


def _require_apart(output: Path, source: Path) -> None:
    if output.exists() and source.exists():
        files = source.rglob("*") if source.is_dir() else [source]
        same = (file for file in files if file.exists() and file.samefile(output))
        require(not any(same), f"--output would overwrite {output}, which is part of --input")
