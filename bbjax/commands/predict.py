"""`bbjax predict`."""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bbjax.data.reader import read_videos
from bbjax.data.writer import MAX_MOVIE_VIDEOS, Piece, write_videos
from bbjax.errors import require
from bbjax.machine import configure_libraries
from bbjax.training.trained import open_trained

log = logging.getLogger(__name__)

MAX_HORIZON = 10_000_000


def run(flags: argparse.Namespace) -> None:
    configure_libraries()
    output = Path(flags.output).expanduser()
    require(1 <= flags.horizon <= MAX_HORIZON, f"--horizon must be from 1 to {MAX_HORIZON:,}")
    require(output.resolve() != Path(flags.input).resolve(), "--output would overwrite --input")
    trained = open_trained(flags.model)
    predictor, colour = trained.predictor(), trained.recipe.frame_shape[-1] == 3
    videos = read_videos(flags.input, flags.layout, flags.key, flags.range, keep_colour=colour)
    shortest = int(videos.lengths.min())
    frames = (
        min(shortest, trained.recipe.settings.eval.context)
        if flags.context is None
        else flags.context
    )
    require(frames <= shortest, f"--context is {frames}, but a video has only {shortest} frames")
    predictor.require_fitting((len(videos), frames, *videos.frame_shape))
    contexts = videos.with_items([v.span(v.length - frames, frames) for v in videos.items])
    shape = (len(videos), flags.horizon, *videos.frame_shape)

    def pieces() -> Iterator[Piece]:
        with tqdm(total=shape[0] * shape[1], unit="frame", disable=None, delay=1) as bar:
            for first in range(0, len(videos), MAX_MOVIE_VIDEOS):
                context, seed = contexts.read(first, MAX_MOVIE_VIDEOS), flags.seed + first
                for video, frame, future in predictor.stream(context, flags.horizon, seed):
                    yield Piece(first + video, frame, future)
                    bar.update(np.prod(future.shape[:2]))

    write_videos(output, shape, pieces())
    log.info("Wrote %s: %d frames after the last %d of each video.", output, flags.horizon, frames)
