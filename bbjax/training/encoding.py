"""The input pipeline of a stage that trains on a model's own encoding of the videos.

Each training video is encoded once, by weights that the stage leaves frozen, and an update then
touches no pixel. A resumed run encodes them again, with the same result, so nothing is stored.
"""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from bbjax.config.keys import Settings
from bbjax.datasets.base import Dataset
from bbjax.datasets.trajectories import Trajectories, Trajectory
from bbjax.errors import require
from bbjax.models.base import Model, Variables
from bbjax.nn.kernels.compiler import jit_for
from bbjax.nn.machine import cores
from bbjax.runs.threads import in_order
from bbjax.training.batches import Batches
from bbjax.training.gradient import EncodedClips
from bbjax.training.pipeline import Pipeline, count_steps_per_dispatch, queue_requests

log = logging.getLogger(__name__)

_MOST_VIDEOS = 16  # In one call of `encode`.
_MOST_VALUES = 2**24  # Of the frames in one call. A longer video is encoded in pieces.


def open_encoded_pipeline(
    model: Model, variables: Variables, dataset: Dataset, settings: Settings, mesh: Mesh
) -> Pipeline:
    """Encodes the training videos, and returns a pipeline whose batches are `EncodedClips`.

    Args:
        model: The stage's model, which `trains_on_encoding`.
        variables: Its variables at the stage's start.
        dataset: The stage's dataset.
        settings: The stage's config. Its cropping, mirroring, jitter and noise are not used.
        mesh: The devices that share a batch.
    """
    clip_frames = settings.train.clip_frames
    videos = _split_long_videos(dataset.training(), clip_frames)
    if 0 < model.most_encoded_frames < videos.lengths.sum():
        count = int(np.searchsorted(videos.lengths.cumsum(), model.most_encoded_frames)) + 1
        log.info("This stage learns from the first %s frames.", f"{videos.lengths[:count].sum():,}")
        videos = videos.head(count)
    log.info("Encoding %s training %s.", f"{len(videos):,}", videos.domain.noun)
    codes = encode_videos(model, variables, videos, settings.precision)
    plain = dataclasses.replace(settings.train, augment=False, vary=False, crop=0)
    batches = Batches(videos, dataclasses.replace(settings, train=plain))

    def make_request(step: int) -> Any:
        choice, _ = batches.choose(step)
        places = zip(choice.video, choice.start, strict=True)
        clips = np.stack([codes[video][start : start + clip_frames] for video, start in places])
        return clips, batches.inputs(choice)

    prepare, requests = queue_requests(make_request, mesh)
    return Pipeline(
        stored=None,
        cut=lambda _, request: EncodedClips(*request),
        requests=requests,
        capacity=count_steps_per_dispatch(),
        prepare=prepare,
    )


def encode_videos(
    model: Model, variables: Variables, videos: Trajectories, precision: str
) -> list[np.ndarray]:
    """Runs a model's `encode` over videos, a few at a time.

    Args:
        model: A model with an `encode`.
        variables: Its variables, on the host.
        videos: They may differ in length.
        precision: The config's `precision`.

    Returns:
        For each video, `[T, D]` floats.
    """
    variables = jax.device_put(_hide_learning_params(model, variables))
    encode = jit_for(model, functools.partial(model.apply, method="encode"))

    def encode_group(numbers: Sequence[int], frames: np.ndarray) -> dict[int, np.ndarray]:
        with jax.default_matmul_precision(precision):
            codes = np.asarray(encode(variables, frames, rngs=jax.random.key(0)), np.float32)
        require(
            codes.ndim == 3 and codes.shape[:2] == frames.shape[:2],
            f"the model's encode must give [N, T, D] for {frames.shape}, not {codes.shape}",
        )
        require(
            np.isfinite(codes).all(),
            "the model's encode gave NaN or infinity: it may use only its frozen_params",
        )
        return {n: codes[row, : videos.items[n].length] for row, n in enumerate(numbers)}

    def list_jobs() -> Iterator[Callable[[], dict[int, np.ndarray]]]:
        for numbers, count, length in _group_by_length(videos):
            frames = _read_padded(videos, numbers, count, length)
            yield functools.partial(encode_group, numbers, frames)

    encoded: dict[int, np.ndarray] = {}
    threads = cores() if jax.default_backend() == "cpu" else 1
    for group in in_order(list_jobs(), threads):
        encoded |= group
    return [encoded[number] for number in range(len(videos))]


def _hide_learning_params(model: Model, variables: Variables) -> Variables:
    """Sets the weights that the stage learns to NaN: a resume would find other values there."""
    params = dict(variables["params"])
    for name in params.keys() - set(model.frozen_params):
        params[name] = jax.tree.map(lambda array: np.full_like(array, np.nan), params[name])
    return variables | {"params": params}


def _split_long_videos(videos: Trajectories, clip_frames: int) -> Trajectories:
    """Cuts each video that is too long to encode at once into pieces that keep all its clips."""
    longest = max(2 * clip_frames, _MOST_VALUES // math.prod(videos.frame_shape))
    overlap = clip_frames - 1
    pieces: list[Trajectory] = []
    for video in videos.items:
        for start in range(0, video.length - overlap, longest - overlap):
            pieces.append(video.span(start, min(longest, video.length - start)))
    return videos.with_items(pieces)


def _group_by_length(videos: Trajectories) -> Iterator[tuple[list[int], int, int]]:
    """Yields some videos' numbers, and the count and the length to which they are padded.

    Each shape is compiled, so videos within a factor of two in length share one.
    """
    lengths = videos.lengths
    octaves = np.ceil(np.log2(lengths))
    for octave in np.unique(octaves):
        numbers = np.flatnonzero(octaves == octave).tolist()
        length = int(lengths[numbers].max())
        fitting = _MOST_VALUES // (length * math.prod(videos.frame_shape))
        count = max(1, min(_MOST_VIDEOS, fitting, len(numbers)))
        for first in range(0, len(numbers), count):
            yield numbers[first : first + count], count, length


def _read_padded(videos: Trajectories, numbers: list[int], count: int, length: int) -> np.ndarray:
    """Reads videos as `[count, length, H, W, C]`, repeating the last frame and the last video."""
    frames = np.empty((count, length, *videos.frame_shape), np.float32)
    for row, number in enumerate(numbers):
        video = videos.to_unit(videos.items[number].raw())
        frames[row, : len(video)] = video
        frames[row, len(video) :] = video[-1]
    frames[len(numbers) :] = frames[len(numbers) - 1]
    return frames
