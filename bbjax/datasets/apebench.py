"""APEBench's scenarios in two dimensions (Koehler et al., 2024), made by its own package."""

import dataclasses
import importlib.util
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from bbjax.config.keys import DataSettings
from bbjax.datasets.scaling import Channel, Grid, Scale, fitted
from bbjax.datasets.simulated import Simulated
from bbjax.datasets.trajectories import Trajectories, videos_in
from bbjax.datasets.world import World
from bbjax.errors import UserError, require
from bbjax.files import cache_folder, replacing
from bbjax.metrics.base import Scores

log = logging.getLogger(__name__)

HORIZON = 100
_COUNTS = {"train": 50, "validation": 6, "test": 30}
_VALIDATION_SEED = 1  # APEBench has no validation set. Its own seeds are 0 and 773.


@dataclasses.dataclass(frozen=True)
class APEBench(World):
    """Training has 50 trajectories of 50 steps; a test goes on for 100 steps from one frame.

    Attributes:
        scenario: APEBench's name for it, such as `diff_ks` or `phy_kolm_flow`.
    """

    fixed_keys: ClassVar[Mapping[str, int]] = {
        "data.size": 160,
        "data.frames": HORIZON + 1,
        **{f"data.{split}_videos": count for split, count in _COUNTS.items()},
        "train.context": 1,
        "eval.context": 1,
        "eval.horizon": HORIZON,
    }

    scenario: str = "diff_ks"

    def __post_init__(self) -> None:
        require(re.fullmatch(r"\w+", self.scenario), f"no APEBench scenario {self.scenario!r}")

    def examples(
        self, rngs: Sequence[np.random.Generator], frames: int, size: int
    ) -> Iterator[Scores]:
        raise UserError("APEBench's trajectories are fixed: train on them, as data.source=apebench")

    def trajectories(self, split: str, size: int) -> np.ndarray:
        """`[N, T, H, W, C]`, mapped from the cache."""
        path = cache_folder() / "apebench" / f"{self.scenario}-{size}-{split}.npy"
        if not path.exists():
            scenario = self.own_scenario(size, split)
            log.info("Simulating the %s set of %s into %s.", split, self.scenario, path.parent)
            with replacing(path) as temporary:
                made = scenario.get_train_data() if split == "train" else scenario.get_test_data()
                require(np.isfinite(made).all(), f"{self.scenario} diverges at data.size={size}")
                np.save(temporary, np.ascontiguousarray(np.moveaxis(np.asarray(made), 2, -1)))
        return np.load(path, mmap_mode="r")  # type: ignore[no-any-return]

    def own_scenario(self, size: int, split: str = "test", **settings: Any) -> Any:
        """The package's scenario, with this split as its test set."""
        require(
            importlib.util.find_spec("apebench"), "APEBench needs: pip install 'bbjax[apebench]'"
        )
        from apebench.scenarios import scenario_dict

        names = [name for name in scenario_dict if name != "phy_poisson"]  # That has no time.
        require(self.scenario in names, f"data.scenario must be one of {', '.join(names)}")
        if split == "validation":
            settings |= {"test_seed": _VALIDATION_SEED, "num_test_samples": _COUNTS[split]}
        try:
            return scenario_dict[self.scenario](
                num_spatial_dims=2, num_points=size, test_temporal_horizon=HORIZON, **settings
            )
        except ValueError as error:
            raise UserError(
                f"APEBench has no {self.scenario} in two dimensions: {error}"
            ) from error


class Scenario(Simulated):
    """A scenario at one size. Its scale is fitted to its training set."""

    world: APEBench

    def __init__(self, data: DataSettings, world: APEBench) -> None:
        require(not data.seed, "APEBench has its own seeds, so data.seed must be 0")
        require(
            data.frames == HORIZON + 1,
            f"APEBench has {HORIZON + 1} frames: leave data.frames, and lower eval.horizon",
        )
        self._data, self.world, self.name = data, world, f"APEBench {world.scenario}"
        training = world.trajectories("train", data.size)
        self.frame_shape = training.shape[2:]
        labels = Trajectories(videos_in(training, "NTHWC"), self.frame_shape).labels
        channels = fitted(training, [Channel(*label) for label in labels], "linear")
        self.scale = Scale(channels, grid=Grid(periodic=("y", "x")))

    def split(self, name: str, limit: int = 0) -> Trajectories:
        array = self.world.trajectories(name, self._data.size)[: self.count(name)][: limit or None]
        return Trajectories(videos_in(array, "NTHWC"), self.frame_shape, scale=self.scale)

    def count(self, split: str) -> int:
        return min(self._data.videos_in(split), _COUNTS[split])

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        counts = "-".join(str(self.count(split)) for split in _COUNTS)
        return f"{self.split('train', 1).fingerprint}-{counts}"

    def extended(self, split: str, count: int, frames: int) -> Trajectories:
        return self.split(split, count)

    def variant(self, data: DataSettings) -> "Scenario":
        require(data == self._data, "a stage cannot change APEBench's data")
        return self
