"""Continues the videos in a file, into another."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bbjax.bars import bar
from bbjax.data.io.reader import read_videos
from bbjax.data.io.writer import MAX_MOVIE_VIDEOS, Piece, write_videos
from bbjax.errors import require
from bbjax.files import local_path
from bbjax.runs.trained import open_trained

log = logging.getLogger(__name__)

MAX_HORIZON = 10_000_000


def predict_file(
    model: str | Path,
    source: str | Path,
    output: str | Path,
    horizon: int,
    context: int | None,
    seed: int,
    reading: tuple[str, str, str],
) -> None:
    output = local_path(output)
    require(1 <= horizon <= MAX_HORIZON, f"--horizon must be from 1 to {MAX_HORIZON:,}")
    require(output.resolve() != local_path(source).resolve(), "--output would overwrite --input")
    trained = open_trained(model)
    predictor, colour = trained.predictor(), trained.recipe.frame_shape[-1] == 3
    videos = read_videos(source, *reading, keep_colour=colour)
    shortest = int(videos.lengths.min())
    frames = min(shortest, trained.recipe.settings.eval.context) if context is None else context
    require(frames <= shortest, f"--context is {frames}, but a video has only {shortest} frames")
    predictor.require_fitting((len(videos), frames, *videos.frame_shape))
    contexts = videos.with_items([v.span(v.length - frames, frames) for v in videos.items])
    shape = (len(videos), horizon, *videos.frame_shape)

    def pieces() -> Iterator[Piece]:
        with bar(total=shape[0] * shape[1], unit="frame", delay=1) as done:
            for first in range(0, len(videos), MAX_MOVIE_VIDEOS):
                group = contexts.read(first, MAX_MOVIE_VIDEOS)
                for video, frame, future in predictor.stream(group, horizon, seed + first):
                    yield Piece(first + video, frame, future)
                    done.update(np.prod(future.shape[:2]))

    write_videos(output, shape, pieces())
    log.info("Wrote %s: %d frames after the last %d of each video.", output, horizon, frames)
