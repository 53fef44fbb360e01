"""The plain forecaster, which runs a model's compiled programs on a few videos at a time."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from bbjax.models.base import Model, Variables
from bbjax.models.part import Part
from bbjax.nn.kernels.compiler import pass_clips
from bbjax.nn.machine import cores
from bbjax.runs.forecaster import Piece, Query
from bbjax.runs.programs import Contexts, compile_programs
from bbjax.runs.threads import chain_ahead

_BATCH_VIDEOS = 16  # What a model samples for a seed depends on this.
_LARGE_BATCH_VIDEOS = 64
_BATCH_PIXELS = 2**22  # In one frame of all the batches that run at once.
_SHARED_VALUES = 2**26  # In one frame of all the members that share their contexts.
_CHUNK_FRAMES = 100
_CHUNK_VALUES = 2**24


class _Plan(NamedTuple):
    """How a forecast is split.

    Attributes:
        videos: How many futures a batch has.
        frames: How many frames one call predicts.
        shares_contexts: Whether all members of a batch come from one copy of each context.
        threads: How many batches run at once.
    """

    videos: int
    frames: int
    shares_contexts: bool
    threads: int


@dataclasses.dataclass(frozen=True)
class Batched:
    """Forecasts values that are already scaled as the model takes them.

    Attributes:
        model: The Flax module.
        variables: Its weights.
        precision: That of matrix products.
        clip: Whether to clip the frames to [0, 1].
        any_size: Whether to fit the module to the height and width of each query.
        is_same_in_any_batch: Says whether the size of a batch is sure to change no forecast. It
            takes a trace of the model, so it is called only where it matters.
    """

    model: Model
    variables: Variables
    precision: str
    clip: bool
    any_size: bool
    is_same_in_any_batch: Callable[[], bool]

    def rollout(self, query: Query) -> Iterator[Piece]:
        """Yields the forecast batch by batch, and each batch's frames in chunks."""
        plan = self._plan(query)
        roll_out_batch = functools.partial(self._roll_out_batch, query, plan)
        batches = map(roll_out_batch, range(0, query.num_futures, plan.videos))
        return chain_ahead(batches, plan.threads)

    def _plan(self, query: Query) -> _Plan:
        """Splits a forecast by the size of its whole frames, so that all tiles split alike."""
        pixels = math.prod(_whole_size(query))
        frame_values = pixels * query.context.shape[-1]
        total = query.num_futures
        videos = min(total, self._most_videos(query), max(1, _BATCH_PIXELS // pixels))

        shares_contexts = self.model.shares_members and len(query.context) <= videos
        if shares_contexts:
            most = max(videos, _SHARED_VALUES // frame_values)
            videos = math.ceil(total / math.ceil(total / most))

        frames_that_fit = max(1, _CHUNK_VALUES // (videos * frame_values))
        frames = min(query.horizon, _CHUNK_FRAMES, frames_that_fit)

        threads = 1
        if jax.default_backend() == "cpu":
            # Each core gets its own batch: XLA gains little by sharing a small product.
            batches_that_fit = _BATCH_PIXELS // (videos * pixels)
            threads = min(math.ceil(total / videos), batches_that_fit, cores())
        return _Plan(videos, frames, shares_contexts, threads)

    def _most_videos(self, query: Query) -> int:
        """Returns the size of batch that is quickest, if memory allows it."""
        if self.model.has_many_small_kernels and jax.default_backend() == "cpu":
            return 1  # Each other size of batch would be compiled anew.
        if self.model.averages_clips:
            return pass_clips(self.model) or _LARGE_BATCH_VIDEOS
        is_brief = query.horizon == 1 and query.num_futures > _LARGE_BATCH_VIDEOS
        if is_brief and self.is_same_in_any_batch():
            return 2 * _BATCH_VIDEOS  # Preparing the weights would be half of the work.
        return _BATCH_VIDEOS

    def _roll_out_batch(self, query: Query, plan: _Plan, first: int) -> Iterator[Piece]:
        """Yields the chunks of the batch that starts at future number `first`.

        The last batch and the last chunk run at full size too, so that each program compiles once.
        """
        rows = _rows_of_batch(query, plan, first)
        context = query.context[rows]
        inputs = None if query.inputs is None else query.inputs[rows]
        seen = context.shape[1]
        part = Part(query.corner, _whole_size(query), plan.videos)
        batch = Contexts(
            context, _take_frames(inputs, 0, seen), part, is_member=bool(query.samples)
        )

        model = self.model.clone(frame_shape=context.shape[2:]) if self.any_size else self.model
        programs = compile_programs(model)
        fixed = plan.frames, self.clip, self.variables
        for frame in range(0, query.horizon, plan.frames):
            ahead = _take_frames(inputs, seen + frame, plan.frames)
            with jax.default_matmul_precision(self.precision):
                if frame == 0:
                    number = query.offset + first
                    state, frames = programs.begin(*fixed, batch, query.seed, number, ahead)
                else:
                    state, frames = programs.advance(*fixed, state, ahead)
            wanted = np.asarray(frames)[: query.num_futures - first, : query.horizon - frame]
            if query.out is not None:  # Here, each thread copies its own batch.
                place = query.out[first : first + len(wanted), frame : frame + wanted.shape[1]]
                place[...] = wanted
                wanted = place
            yield Piece(first, frame, wanted)


def _whole_size(query: Query) -> tuple[int, ...]:
    return query.whole_size or query.context.shape[2:4]


def _rows_of_batch(query: Query, plan: _Plan, first: int) -> slice | np.ndarray:
    """Returns the contexts that a batch reads: as a slice, which copies nothing, if it can."""
    count = len(query.context) if plan.shares_contexts else plan.videos
    start = first % len(query.context)
    if start + count <= len(query.context):
        return slice(start, start + count)
    futures = np.arange(first, first + count).clip(max=query.num_futures - 1)
    return futures % len(query.context)


def _take_frames(inputs: np.ndarray | None, first: int, count: int) -> np.ndarray | None:
    """Returns some frames of the inputs, whose last frame holds from there on."""
    if inputs is None:
        return None
    return inputs.take(range(first, first + count), axis=1, mode="clip")
