"""Continues the videos in a file, into another."""

import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bbjax.bars import bar
from bbjax.config.keys import MAX_HORIZON, require_preparation
from bbjax.datasets.io import writer
from bbjax.datasets.io.preparing import Preparation
from bbjax.datasets.io.ranges import usual_range
from bbjax.datasets.io.reader import Opened, open_videos
from bbjax.datasets.io.stored import Request
from bbjax.datasets.trajectories import Trajectories, never_seen
from bbjax.errors import require
from bbjax.files import local_path
from bbjax.runs.predictor import Predictor
from bbjax.runs.run_config import RunConfig
from bbjax.runs.trained import open_trained

log = logging.getLogger(__name__)

_FLAG = "--"


@dataclasses.dataclass(frozen=True)
class Wanted:
    """The flags of `predict`. Those that are None follow the model."""

    horizon: int
    context: int | None
    seed: int
    samples: int | None
    resize: tuple[int, ...] | None
    every: int | None

    def __post_init__(self) -> None:
        require(1 <= self.horizon <= MAX_HORIZON, f"--horizon must be from 1 to {MAX_HORIZON:,}")
        require(self.context is None or self.context >= 1, "--context must be at least 1")
        require_preparation(_FLAG, self.resize or (), 1 if self.every is None else self.every)


def predict_file(
    model: str | Path,
    source: str | Path,
    output: str | Path,
    wanted: Wanted,
    reading: tuple[str, str, str],
    builtin_only: bool,
) -> None:
    output, (layout, key, given) = local_path(output), reading
    _require_apart(output, local_path(source))
    trained = open_trained(model, builtin_only)
    predictor, recipe, data = trained.predictor(), trained.recipe, trained.recipe.settings.data
    predictor.require_samples(wanted.samples)
    last = wanted.context or recipe.settings.eval.context
    prepare = Preparation(wanted.resize or data.resize, wanted.every or data.every, data.grey)
    size = () if predictor.any_size else recipe.frame_shape[:2]
    request = Request(
        key, _FLAG, size, last, prepare, recipe.scale.variables if recipe.scale else ()
    )
    videos = _as_in_training(open_videos(source, layout, request), given, recipe)
    contexts = _ends(videos, wanted.context, last)
    frames = int(contexts.lengths[0])
    predictor.require_fitting((len(contexts), frames, *contexts.frame_shape))
    in_units = output.suffix.lower() not in writer.MOVIES
    pieces = _pieces(predictor, contexts, wanted, in_units)
    shape = (len(contexts), wanted.horizon, *contexts.frame_shape)
    if output.suffix.lower() == ".nc":
        from bbjax.datasets.io.netcdf_writer import write_forecast

        source = f"bbjax {recipe.settings.name}"
        write_forecast(
            output, (wanted.samples or 1, *shape), pieces, contexts, prepare.every, source
        )
    else:
        writer.write_videos(output, (wanted.samples, *shape) if wanted.samples else shape, pieces)
    log.info("Wrote %s: %d frames after the last %d of each video.", output, shape[1], frames)


def _as_in_training(opened: Opened, given: str, recipe: RunConfig) -> Trajectories:
    if recipe.scale:
        require(not given, "--range is not for this model, which takes a field in its own units")
        return opened.as_field(recipe.scale, recipe.manifest)
    plain = opened.values.kind == "uint8" or usual_range(opened.values) == (0, 1)
    if not (given or recipe.manifest or plain):
        given = recipe.settings.data.range  # A run that stored no manifest may have been told one.
    limits = opened.range_for(given, _FLAG, recipe.manifest)
    return opened.scaled(limits, _FLAG, keep_colour=recipe.frame_shape[-1] == 3)


def _ends(videos: Trajectories, context: int | None, usual: int) -> Trajectories:
    """The last frames of each video."""
    shortest = int(videos.lengths.min())
    frames = context or min(shortest, usual)
    require(frames <= shortest, f"--context is {frames}, but a video has only {shortest} frames")
    ends = [video.span(video.length - frames, frames) for video in videos.items]
    for number, video in enumerate(ends if videos.has_gaps else ()):
        empty = np.isnan(video.raw()).all((1, 2, 3))
        require(not empty.any(), f"one of the last {frames} frames of video {number} is all NaN")
    return videos.with_items(ends)


def _pieces(
    predictor: Predictor, contexts: Trajectories, wanted: Wanted, in_units: bool
) -> Iterator[writer.Piece]:
    count, scale, failed = len(contexts), contexts.scale, set[int]()
    with bar(total=(wanted.samples or 1) * count * wanted.horizon, unit="frame", delay=1) as done:
        for first, group in contexts.groups():
            context = group.read()
            if scale:
                scale.warn_if_clipped(group.raw())
            unseen = never_seen(context)
            stream = predictor.stream(context, wanted.horizon, wanted.seed, first, wanted.samples)
            for start, frame, futures in stream:
                for row, future in enumerate(futures, start):
                    member, video = divmod(row, len(group))
                    failed.update([first + video] * bool(np.isnan(future.max())))
                    if scale:
                        future = scale.from_unit(future) if in_units else future
                        future = np.where(unseen[video], np.nan, future)
                    yield writer.Piece(member * count + first + video, frame, future[None])
                    done.update(len(future))
    if failed:
        log.warning("The model predicts NaN on %d of %d videos.", len(failed), count)


def _require_apart(output: Path, source: Path) -> None:
    if output.exists() and source.exists():
        files = source.rglob("*") if source.is_dir() else [source]
        same = (file for file in files if file.exists() and file.samefile(output))
        require(not any(same), f"--output would overwrite {output}, which is part of --input")
