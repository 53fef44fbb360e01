"""Every config key, with its type, its default and the values it may take."""

import dataclasses
from typing import Any

from bbjax.data.physics import World
from bbjax.errors import require

MAX_FRAME_SIDE = 4096
MAX_DECODED_BYTES = 16 * 2**30


def _at_least(section: str, settings: Any, minimum: int, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        require(value >= minimum, f"{section}.{name} must be at least {minimum}, not {value}")


def _one_of(key: str, value: str, *choices: str) -> None:
    require(value in choices, f"{key} must be one of {', '.join(choices)}, not {value!r}")


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """The `data.*` keys. The defaults are the paper's dataset; docs/configs.md explains each."""

    source: str = "tfds"
    cache_dir: str = ""
    seed: int = 0
    balls: int = 3
    radius: float = 1.2
    speed: float = 0.5
    size: int = 60
    frames: int = 40
    train_videos: int = 6000
    validation_videos: int = 1200
    test_videos: int = 1200
    noise: float = 0.0
    path: str = ""
    layout: str = ""
    key: str = ""
    range: str = ""

    def __post_init__(self) -> None:
        _one_of("data.source", self.source, "tfds", "simulate")
        _at_least("data", self, 0, "seed", "noise")
        _at_least("data", self, 1, "frames", "train_videos", "validation_videos", "test_videos")
        require(8 <= self.size <= MAX_FRAME_SIDE, f"data.size must be from 8 to {MAX_FRAME_SIDE}")
        largest = max(self.train_videos, self.validation_videos, self.test_videos)
        require(
            largest * self.frames * self.size**2 <= MAX_DECODED_BYTES,
            f"{largest} videos of {self.frames} frames of {self.size} x {self.size} are past the "
            f"limit of {MAX_DECODED_BYTES >> 30} GiB for a split",
        )
        _ = self.world

    @property
    def world(self) -> World:
        return World(self.balls, self.radius, self.speed)

    def videos_in(self, split: str) -> int:
        return int(getattr(self, f"{split}_videos"))


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    """The `train.*` keys. The defaults are the paper's: 375 steps make one of its epochs."""

    steps: int = 37_500
    batch_size: int = 16
    context: int = 8
    horizon: int = 8
    clip_start: str = "random"
    augment: bool = False
    regime: str = "forced"
    level_steps: int = 3750
    placement: str = "last"
    optimizer: str = "adam"
    learning_rate: float = 0.001
    warmup_steps: int = 0
    decay_fraction: float = 0.0
    weight_decay: float = 0.0
    clip_norm: float = 0.0
    average: float = 0.0
    init_from: str = ""
    select: str = "rollout"
    validation_videos: int = 64
    log_every: int = 25
    checkpoint_every: int = 375
    tensorboard: bool = False
    remat: bool = False
    accumulate: int = 1
    feed: str = "auto"

    def __post_init__(self) -> None:
        _at_least("train", self, 1, "steps", "batch_size", "context", "horizon", "level_steps")
        _at_least("train", self, 1, "validation_videos", "log_every", "checkpoint_every")
        _at_least("train", self, 1, "accumulate")
        _at_least("train", self, 0, "warmup_steps", "weight_decay", "clip_norm")
        _one_of("train.regime", self.regime, "forced", "blind", "curriculum", "growing")
        _one_of("train.placement", self.placement, "last", "random")
        _one_of("train.clip_start", self.clip_start, "first", "random")
        _one_of("train.optimizer", self.optimizer, "adam", "muon")
        _one_of("train.select", self.select, "rollout", "one_step")
        _one_of("train.feed", self.feed, "auto", "device", "host")
        require(
            self.batch_size % self.accumulate == 0,
            f"train.batch_size ({self.batch_size}) must be a multiple of train.accumulate "
            f"({self.accumulate})",
        )
        require(self.learning_rate > 0, "train.learning_rate must be positive")
        require(0 <= self.decay_fraction <= 1, "train.decay_fraction must be from 0 to 1")
        require(0 <= self.average < 1, "train.average must be from 0 up to 1")

    @property
    def clip_frames(self) -> int:
        return self.context + self.horizon


@dataclasses.dataclass(frozen=True)
class EvalSettings:
    """The `eval.*` keys. The defaults are the paper's protocol; 0 videos means all of them."""

    context: int = 10
    horizon: int = 20
    videos: int = 0
    window_stride: int = 1
    long_videos: int = 64
    long_steps: int = 2000
    split: str = "test"

    def __post_init__(self) -> None:
        _at_least("eval", self, 1, "context", "horizon", "window_stride")
        _at_least("eval", self, 0, "videos", "long_videos", "long_steps")
        _one_of("eval.split", self.split, "test", "validation")

    @property
    def clip_frames(self) -> int:
        return self.context + self.horizon


@dataclasses.dataclass(frozen=True)
class Settings:
    """A whole config, as the typed values that code below the entry points takes."""

    model: dict[str, Any]
    name: str = ""
    seed: int = 0
    precision: str = "default"
    data: DataSettings = dataclasses.field(default_factory=DataSettings)
    train: TrainSettings = dataclasses.field(default_factory=TrainSettings)
    eval: EvalSettings = dataclasses.field(default_factory=EvalSettings)

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**31, f"seed must be from 0 up to 2^31, not {self.seed}")
        _one_of("precision", self.precision, "default", "highest", "bfloat16")
        if not self.data.path:
            self.require_frames(self.data.frames)

    def require_frames(self, frames: int) -> None:
        """Refuses videos of this length if training or scoring needs longer ones."""
        short = [
            f"{name}.context + {name}.horizon is {section.clip_frames}"
            for name, section in (("train", self.train), ("eval", self.eval))
            if section.clip_frames > frames
        ]
        require(not short, f"the videos are too short, at {frames} frames: {' and '.join(short)}")

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Settings":
        """Builds settings from nested dicts. A key that is absent takes its default."""
        model = {k: tuple(v) if isinstance(v, list) else v for k, v in values["model"].items()}
        sections: dict[str, Any] = {
            "model": model,
            "data": DataSettings(**values["data"]),
            "train": TrainSettings(**values["train"]),
            "eval": EvalSettings(**values["eval"]),
        }
        return cls(**(values | sections))

    def flat(self) -> dict[str, Any]:
        """Every value under its dotted key."""
        flat: dict[str, Any] = {}
        for name, value in dataclasses.asdict(self).items():
            inner = value.items() if isinstance(value, dict) else [("", value)]
            flat |= {f"{name}.{key}".rstrip("."): leaf for key, leaf in inner}
        return flat
