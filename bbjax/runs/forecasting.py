"""Forecasts from the last frames of a file, an xarray object or an array, in the data's units."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from bbjax.bars import bar
from bbjax.config.keys import DataSettings
from bbjax.datasets.adapting import require_known_values
from bbjax.datasets.io.ranges import usual_range
from bbjax.datasets.io.reader import Origin, open_files
from bbjax.datasets.io.requests import request_for
from bbjax.datasets.io.writer import Piece
from bbjax.datasets.manifest import are_blank
from bbjax.datasets.scaling import Channel, variables_of
from bbjax.datasets.trajectories import Trajectories, Trajectory, never_seen
from bbjax.errors import require
from bbjax.runs.given import stacked, width_of
from bbjax.runs.predictor import Predictor

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Forecast:
    """A model, and the contexts from which it is to go on.

    Attributes:
        spans: Each context with what follows it in its file, which may hold the future's inputs.
        inputs: Those that were given apart from the file, in place of its own.
    """

    model: Predictor
    contexts: Trajectories
    spans: Trajectories
    horizon: int
    seed: int
    samples: int | None
    inputs: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """`[members, N, T, H, W, C]`, in the order of the file's own pixels."""
        frame = np.broadcast_to(0, (1, *self.contexts.frame_shape))
        own = _as_stored(self.contexts.items[0], frame).shape[1:]
        return self.samples or 1, len(self.contexts), self.horizon, *own

    def pieces(self, in_units: bool = True) -> Iterator[Piece]:
        """Member m of trajectory n counts as `m * N + n`. Movies take a field in [0, 1]."""
        count, scale, failed = len(self.contexts), self.contexts.scale, set[int]()
        factors = depth_factors(self.contexts)
        with bar(total=int(np.prod(self.shape[:3])), unit="frame", delay=1) as done:
            for first, group in self.contexts.groups():
                values, unseen = (values := group.values()), never_seen(values)
                inputs = self._inputs(first, len(group))
                wanted = self.horizon, self.seed, first, self.samples, inputs
                for start, frame, futures in self.model.stream_values(values, *wanted):
                    for row, future in enumerate(futures, start):
                        member, number = divmod(row, len(group))
                        failed.update([first + number] * bool(np.isnan(future.max())))
                        if scale:
                            future = future * factors if in_units else scale.to_unit(future)
                            future = np.where(unseen[number], np.nan, future)
                        future = _as_stored(group.items[number], future)
                        yield Piece(member * count + first + number, frame, future[None])
                        done.update(len(future))
        if failed:
            log.warning(
                "The model predicts NaN on %d of %d %s.", len(failed), count, self.contexts.noun
            )

    def labelled(self) -> Any:
        """All of it, as an `xarray.Dataset`."""
        from bbjax.datasets.fields.writing import labelled

        values = np.empty((self.shape[0] * self.shape[1], *self.shape[2:]), np.float32)
        for row, frame, frames in self.pieces():
            values[row, frame : frame + frames.shape[1]] = frames[0]
        name = self.model.origin.recipe.settings.name if self.model.origin else "a model"
        return labelled(values.reshape(self.shape), self.contexts, name)

    def _inputs(self, first: int, count: int) -> np.ndarray | None:
        if self.inputs is not None:
            return self.inputs[first : first + count]
        return self.spans.part(first, count).inputs()


def depth_factors(contexts: Trajectories) -> np.ndarray:
    """With a frame stride, a depth of rain has to cover the skipped frames' periods too."""
    data, channels = contexts.items[0].data, contexts.scale.channels if contexts.scale else ()
    stride = 1 if data is None else data.attrs["stride"]
    return np.array([stride if c.hours and c.rain_rate else 1 for c in channels], np.float32)


def _as_stored(item: Trajectory, frames: np.ndarray) -> np.ndarray:
    data = item.data
    return frames if data is None else data.attrs["turn"].back.of_frames(frames)  # type: ignore[no-any-return]


def planned(
    model: Predictor,
    source: Origin,
    data: DataSettings,
    context: int | None,
    horizon: int,
    seed: int,
    samples: int | None,
    inputs: dict[str, Any] | None = None,
) -> Forecast:
    """Reads what is needed of `source`, by the `data.*` keys, if the model takes it."""
    model.require_samples(samples)
    run = model.origin.recipe if model.origin else None
    last = context or (run.settings.eval.context if run else 2**31)
    size = () if model.any_size else model.model.frame_shape[:2]
    request = request_for(data, "--", model.scale, size=size, last=last)
    request.inputs = tuple(name for name in request.inputs if name not in (inputs or {}))
    opened, manifest = open_files(source, request), run and run.manifest
    if model.scale:
        require(
            not data.range, "--range is not for this model, which takes a field in its own units"
        )
        whole = opened.as_field(model.scale, manifest)
        opened.require_known_to_model(whole)
    else:
        plain = opened.values.kind == "uint8" or usual_range(opened.values) == (0, 1)
        # A run that stored no manifest may have been told a range.
        given = data.range or (run.settings.data.range if run and not (manifest or plain) else "")
        colour = model.model.frame_shape[-1] == 3
        whole = opened.as_pictures(opened.range_for(given, manifest), "--", colour)
    ends = [_end_of(item) for item in whole.items]
    frames = context or min(*ends, last)
    require(
        frames <= min(ends),
        f"--context is {frames}, but {opened.label} ends with only {min(ends)} frames in a row",
    )
    model.require_fitting((len(whole), frames, *whole.frame_shape))
    spans = [
        item.span(end - frames, item.length - end + frames)
        for item, end in zip(whole.items, ends, strict=True)
    ]
    contexts = whole.with_items([span.span(0, frames) for span in spans])
    for item in contexts.items:
        blank = are_blank(item.marks)  # type: ignore[arg-type]
        allowed = request.takes_gaps and (~blank).sum() >= model.model.min_context
        require(
            allowed or not blank.any(),
            f"{blank.sum()} of the last {frames} frames of {opened.label} are all NaN",
        )
    needed = frames + horizon if _is_forced(spans[0]) else frames
    require(
        min(span.length for span in spans) >= needed,
        f"the model needs its inputs for the {horizon} frames ahead: add those times to "
        f"{opened.label}, with NaN for the fields that it predicts",
    )
    forecast = Forecast(
        model.on(whole.scale),
        contexts,
        whole.with_items([s.span(0, needed) for s in spans]),
        horizon,
        seed,
        samples,
    )
    return dataclasses.replace(forecast, inputs=_mixed(forecast, inputs)) if inputs else forecast


def _end_of(item: Trajectory) -> int:
    """After the last frame that shows anything."""
    shown = np.flatnonzero(~are_blank(item.marks))  # type: ignore[arg-type]
    require(len(shown), f"a trajectory in {item.name} is all NaN")
    if shown[-1] + 1 < item.length and not _is_forced(item):
        require(item.dates is not None, f"the last frame of a trajectory in {item.name} is all NaN")
        log.warning(
            "The last %d frames are all NaN, so the forecast starts before them.",
            item.length - shown[-1] - 1,
        )
    return int(shown[-1]) + 1


def _is_forced(item: Trajectory) -> bool:
    data = item.data
    return data is not None and any(data[name].attrs["in_time"] for name in data.attrs["inputs"])


def _mixed(forecast: Forecast, given: dict[str, Any]) -> np.ndarray:
    """The inputs that a Dataset holds, with those that were given beside it."""
    model, first = forecast.model, forecast.contexts.items[0]
    assert model.scale
    held, place = forecast.spans.inputs(), 0
    for name in variables_of(model.scale.inputs):
        if name not in given:
            width = width_of(model.scale, name)
            own = held[..., place : (place := place + width)]  # type: ignore[index]
            given[name] = own if _is_forced(first) else own[:, :1]
    shape = (len(forecast.contexts), first.length, *forecast.contexts.frame_shape)
    return stacked(model.scale, given, shape, forecast.horizon)


def of_array(
    model: Predictor,
    field: Any,
    horizon: int,
    seed: int,
    samples: int | None,
    inputs: dict[str, Any],
) -> np.ndarray:
    assert model.scale
    field = np.ma.filled(np.ma.asarray(field, float), np.nan)  # netCDF4 gives masked arrays.
    model.require_fitting(field.shape)
    require(not np.isinf(field).any(), "the field holds values that are infinite")
    require(not np.isnan(field).all((1, 2, 3, 4)).any(), "a trajectory of the field is all NaN")
    ends = zip(
        model.scale.channels,
        *(f.reduce(field, (0, 1, 2, 3)) for f in (np.fmin, np.fmax)),
        strict=True,
    )
    require_known_values(
        model.scale, [Channel(c.name, "", *own) for c, *own in ends], "the array", ""
    )
    given = (
        stacked(model.scale, inputs, field.shape, horizon) if inputs or model.scale.inputs else None
    )
    return np.where(
        never_seen(field), np.nan, model.predict_values(field, horizon, seed, samples, given)
    )


def of_xarray(
    model: Predictor,
    field: Any,
    horizon: int,
    seed: int,
    samples: int | None,
    inputs: dict[str, Any],
) -> Any:
    own = model.origin.recipe.settings.data if model.origin else DataSettings()
    data = DataSettings(resize=own.resize, missing=own.missing, zr=own.zr)
    is_one = not hasattr(field, "data_vars")
    dataset = field.to_dataset(name=field.name or "value") if is_one else field
    labelled = {name: inputs.pop(name) for name in list(inputs) if hasattr(inputs[name], "coords")}
    if labelled:  # A forcing brings the times ahead, at which the fields are then missing.
        import xarray as xr

        dataset = xr.merge([dataset, xr.Dataset(labelled)], join="outer", compat="override")
    forecast = planned(model, dataset, data, None, horizon, seed, samples, inputs)
    found = forecast.labelled()
    return found[next(iter(found.data_vars))] if is_one else found
