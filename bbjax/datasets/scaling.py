"""Maps a field's channels between their own units and [0, 1]."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bbjax.errors import require

log = logging.getLogger(__name__)

TIME_STEP, PIXEL_SIZE = "time step", "pixel size"
_MARGIN = 0.25  # Of the training range, kept free on each side for what later frames may bring.
_ROUNDING = 1e-4  # Of the largest value. Packing in integers moves a zero by less.
_SAMPLE = 2**14  # Values from each block of frames.


class Channel(NamedTuple):
    """One variable. `low` becomes 0 and `high` becomes 1.

    Attributes:
        knee: 0 for a linear scale. Otherwise it is logarithmic from about so far above `low`.
        hours: For a depth of rain, the time in which it falls, if that is known.
    """

    name: str
    unit: str
    low: float
    high: float
    knee: float = 0.0
    hours: float = 0.0

    @property
    def rain_rate(self) -> float:
        """For rain, the mm/h that one of its units stands for; otherwise 0."""
        from bbjax.datasets import units

        return units._rate(units._spelt(self.unit), self.hours) or 0.0

    def to_unit(self, values: Any) -> Any:
        """Of an array in NumPy or in JAX."""
        above, span = values - self.low, self.high - self.low
        if not self.knee:
            return above / span
        log1p = values.__array_namespace__().log1p
        return log1p(above.clip(0) / self.knee) / float(np.log1p(span / self.knee))

    def from_unit(self, values: np.ndarray) -> np.ndarray:
        span = self.high - self.low
        if not self.knee:
            return self.low + span * values
        return np.asarray(
            self.low + self.knee * np.expm1(values.clip(0) * float(np.log1p(span / self.knee)))
        )


class Grid(NamedTuple):
    """How a field is sampled. A step or a spacing of 0 is one that is not known.

    Attributes:
        step: From a frame to the next, in `step_unit`: "s", "month", or what the file counts in.
        spacing: From a row to the next, and from a column to the next, with their signs.
        periodic: Those of "y" and "x" along which it wraps around.
    """

    step: float = 0.0
    step_unit: str = ""
    spacing: tuple[float, float] = (0.0, 0.0)
    spacing_unit: str = ""
    periodic: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Scale:
    """What a model knows of a field. It maps arrays `[..., C]`, in which NaN stays NaN.

    Attributes:
        channels: Those that are predicted.
        inputs: Those that are given. Two are read off a file's coordinates: `TIME_STEP`, in
            minutes, and `PIXEL_SIZE`, in km. A model that has one takes data of any such value.
        grid: That of the training data.
    """

    channels: tuple[Channel, ...]
    inputs: tuple[Channel, ...] = ()
    grid: Grid = dataclasses.field(default_factory=Grid)

    @property
    def of_inputs(self) -> "Scale":
        return Scale(self.inputs)

    @property
    def labels(self) -> tuple[tuple[str, str], ...]:
        return tuple((channel.name, channel.unit) for channel in self.channels)

    @property
    def variables(self) -> tuple[str, ...]:
        """The channels' names, with the levels of one variable as one."""
        return tuple(dict.fromkeys(channel.name.partition("[")[0] for channel in self.channels))

    def warn_if_clipped(self, values: np.ndarray) -> None:
        for number, (name, unit, low, high, *_) in enumerate(self.channels):
            least, most = (end.reduce(values[..., number], None) for end in (np.fmin, np.fmax))
            if least < low - _ROUNDING * (high - low) or most > high:
                log.warning(
                    "%s runs from %g to %g, but the model sees only from %g to %g.",
                    *(f"{name} {unit and f'({unit})'}".strip(), least, most, low, high),
                )

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        """The training range goes to [0, 1], and other values beyond."""
        values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
        parts = [c.to_unit(values[..., n]) for n, c in enumerate(self.channels)]
        stack: Any = values.__array_namespace__().stack
        return stack(parts, -1).astype(np.float32, copy=False)  # type: ignore[no-any-return]

    def from_unit(self, values: np.ndarray) -> np.ndarray:
        return np.stack([c.from_unit(values[..., n]) for n, c in enumerate(self.channels)], -1)

    def to_dict(self) -> dict[str, Any]:
        inputs = self.of_inputs.to_list()
        return {"scale": self.to_list(), "inputs": inputs, "grid": self.grid._asdict()}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Scale":
        channels, inputs = (cls.from_list(values.get(k, ())).channels for k in ("scale", "inputs"))
        grid = {
            k: tuple(v) if isinstance(v, list) else v for k, v in values.get("grid", {}).items()
        }
        return cls(channels, inputs, Grid(**grid))  # type: ignore[arg-type]

    def to_list(self) -> list[dict[str, Any]]:
        return [channel._asdict() for channel in self.channels]

    @classmethod
    def from_list(cls, channels: Iterable[dict[str, Any]]) -> "Scale":
        return cls(tuple(Channel(**channel) for channel in channels))


def fitted(blocks: Iterable[np.ndarray], labels: Sequence[tuple[str, str]], kinds: str) -> Scale:
    """The scale of some frames `[..., C]`. `kinds` is what `data.scale` takes."""
    listed = [kind.strip() for kind in kinds.split(",")]
    require(
        len(listed) in (1, len(labels)),
        f"data.scale lists {len(listed)} scales, but the data has {len(labels)} channels",
    )
    extremes, samples, rng = [], [], np.random.default_rng(0)
    for block in blocks:
        values = block.reshape(-1, len(labels))
        extremes += [np.fmin.reduce(values), np.fmax.reduce(values)]
        samples.append(values[rng.integers(len(values), size=min(len(values), _SAMPLE))])
    sample, ends = (np.asarray(a, float).T for a in (np.concatenate(samples), extremes))
    each = zip(labels, listed * (len(labels) // len(listed)), sample, ends, strict=True)
    return Scale(tuple(_channel(*arguments) for arguments in each))


def _channel(label: tuple[str, str], kind: str, sample: np.ndarray, ends: np.ndarray) -> Channel:
    require(not np.isnan(ends).all(), f"{label[0]} is missing all through the training frames")
    low, high, positive = float(np.nanmin(ends)), float(np.nanmax(ends)), sample[sample > 0]
    usual = float(np.median(positive)) if len(positive) else high
    low = 0.0 if -_ROUNDING * high < low < 0 else low
    if kind == "auto":  # Rain and its like: never negative, and at times many times the usual.
        kind = "log" if low >= 0 and high > 10 * usual else "linear"
    if kind == "log":
        require(low >= 0, f"{label[0]} goes down to {low:g}, so its data.scale cannot be log")
        return Channel(*label, 0.0, 2 * high or 1.0, usual or 1.0)
    margin = _MARGIN * (high - low) or 1.0
    return Channel(*label, max(low - margin, 0.0) if low >= 0 else low - margin, high + margin)
