"""What a dataset declares: its metrics, and the tables and curves that show them."""

import abc
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

Scores = dict[str, np.ndarray]
MetricFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Forecast and truth, to [N, T].
Forecast = Callable[..., np.ndarray]  # The context and a horizon, to what follows.

_BLOCK_VALUES = 2**18  # Small blocks stay in the cache.


@dataclasses.dataclass(frozen=True)
class Metric:
    """How a metric is shown.

    Attributes:
        direction: -1 if less is better, 1 if more is, and else 0.
        average: What its value over several steps is called; empty if sums are pooled.
        axis: "linear", "log" or "symlog".
    """

    label: str
    unit: str = ""
    direction: int = -1
    average: str = "mean"
    axis: str = "linear"


@dataclasses.dataclass(frozen=True)
class TableOf:
    """A table of the report, with a row for each run and baseline, or else `by_step`.

    Attributes:
        columns: The keys that lead to each column's figure in the results, by heading.
    """

    title: str
    columns: Mapping[str, tuple[str, ...]]
    note: str = ""
    by_step: bool = False


@dataclasses.dataclass
class Declared:
    """All that a report knows of a dataset. The results keep it, under `declared`.

    Attributes:
        headline: The metrics of the first table. The first says if a model beats persistence.
        curves: Those that are drawn by step.
        note: Stands under the first table.
        noun: What the trajectories are called.
        long_run: Each long-run statistic's title, and the factor with which it is shown.
        tables: By the names of their files.
        published: Others' figures by model, protocol and metric.
        credit: Whose those are.
        labels: Of the rows that are neither the model nor a baseline.
        readout: The `units` of a linear read-out's targets, and its `method`.
    """

    metrics: dict[str, Metric]
    headline: list[str]
    curves: list[str]
    note: str
    noun: str = "videos"
    long_run: dict[str, tuple[str, float]] = dataclasses.field(default_factory=dict)
    tables: dict[str, TableOf] = dataclasses.field(default_factory=dict)
    published: dict[str, Any] = dataclasses.field(default_factory=dict)
    credit: str = ""
    labels: dict[str, str] = dataclasses.field(default_factory=dict)
    readout: dict[str, Any] = dataclasses.field(default_factory=dict)

    def add(self, names: Iterable[str]) -> None:
        """A user's metrics, whose units and directions are not known."""
        for name in names:
            self.metrics.setdefault(name, Metric(name.replace("_", " "), direction=0))
            for shown in (self.headline, self.curves):
                shown += [name] * (name not in shown)

    def of_rollout(self, *names: str) -> dict[str, tuple[str, ...]]:
        """The columns for some metrics."""
        chosen = {name: self.metrics[name] for name in names}
        return {m.label + (m.unit and f" ({m.unit})"): ("rollout", n) for n, m in chosen.items()}


class MetricSet(abc.ABC):
    """The metrics of one kind of data. They take `[N, T, H, W, C]` in the data's own units.

    Attributes:
        declared: How they are shown.
        averaged: Those with a value for each frame, which a summary averages.
        description: What the results record of the data, under `protocol`.
        functions: A user's own.
        replaceable: Names with many definitions, of which a user's function may give its own.
        customary_mse: The MSE that training logs, and what turns the paper's unit into it.
    """

    declared: Declared
    averaged: list[str]
    description: dict[str, Any]
    customary_mse: tuple[str, float]
    functions: Mapping[str, MetricFunction] = {}
    replaceable: tuple[str, ...] = ()

    def facts(self, truth: np.ndarray, states: Scores) -> Scores:
        """`[N, T, ...]` arrays about whole true trajectories, given their states if known."""
        return {}

    @abc.abstractmethod
    def score(self, predicted: np.ndarray, truth: np.ndarray, facts: Scores) -> Scores:
        """`[N, T, ...]` arrays for some frames, given the `facts` of those frames if there are any.

        A metric that does not apply to every frame says to which, under `NAME counts`.
        """

    def summarise(self, scores: Scores, free_run: bool, overlap: int) -> dict[str, Any]:
        """Figures that are no plain mean. `scores["failed"]` marks the frames that failed."""
        return {}

    @abc.abstractmethod
    def statistics(self, frames: np.ndarray, states: Scores) -> Scores:
        """Long-run statistics of a stretch, which need no truth: a number for each trajectory.

        `states` are those of the true trajectories that it goes on from, if they are known.
        """

    def published(self, data: Mapping[str, Any], context: int, horizon: int) -> dict[str, Any]:
        """`Declared.published`, if others scored under these `data.*` keys and this protocol."""
        return {}

    def readout_examples(
        self, layer: np.ndarray, states: Scores, rng: np.random.Generator
    ) -> tuple[np.ndarray, Scores]:
        """Rows of features from a hidden `[N, H, W, C]`, and the states that each should give."""
        raise NotImplementedError


def joined(parts: Iterable[Scores]) -> Scores:
    """Concatenates the scores of several groups of trajectories."""
    listed = list(parts)
    return {name: np.concatenate([part[name] for part in listed]) for name in listed[0]}


def in_blocks(score: Callable[..., Scores], frames: np.ndarray, *others: np.ndarray) -> Scores:
    """Applies a function of single frames to `[N, T, ...]` arrays, a few frames at a time."""
    arrays = [array.reshape(-1, *array.shape[2:]) for array in (frames, *others)]
    block = max(1, _BLOCK_VALUES // math.prod(frames.shape[2:]))
    found = joined(
        score(*(array[start : start + block] for array in arrays))
        for start in range(0, len(arrays[0]), block)
    )
    return {name: v.reshape(*frames.shape[:2], *v.shape[1:]) for name, v in found.items()}
