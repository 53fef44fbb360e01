"""The bouncing-ball dataset as a TFDS builder that needs no TensorFlow."""

import contextlib
import dataclasses
import hashlib
import io
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow_datasets as tfds
from tqdm import tqdm

from bbjax.data.simulation import SPLITS, simulate_split
from bbjax.settings import DataSettings

log = logging.getLogger(__name__)

_DEFINING_KEYS = (
    *("seed", "balls", "radius", "speed", "size", "frames"),
    *(f"{split}_videos" for split in SPLITS),
)


@dataclasses.dataclass(eq=False)
class _Config(tfds.core.BuilderConfig):
    data: DataSettings = dataclasses.field(default_factory=DataSettings)


class BouncingBalls(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Videos of bouncing balls, with the positions and velocities behind them."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self) -> Any:
        data = self.builder_config.data
        shape = (data.frames, data.size, data.size, 1)
        state = {"shape": (data.frames, data.balls, 2), "dtype": np.float64, "encoding": "bytes"}
        features = {
            "frames": tfds.features.Tensor(shape=shape, dtype=np.uint8, encoding="bytes"),
            "positions": tfds.features.Tensor(**state),
            "velocities": tfds.features.Tensor(**state),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {split: self._generate_examples(split) for split in SPLITS}

    def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        data = self.builder_config.data
        count = data.videos_in(split)
        videos = simulate_split(data, split, count)
        yield from enumerate(tqdm(videos, f"{split} videos", count, leave=False, disable=None))


def prepared_builder(data: DataSettings) -> BouncingBalls:
    """Builds the dataset unless it is there. TFDS names its folder only once it is complete."""
    builder = _builder(data)
    if builder.info.splits:
        return builder
    folder = Path(builder.data_dir).parent
    log.info("Building the dataset, once, in %s.", folder)
    tfds.disable_progress_bar()  # Its own bars know no total, and it talks of downloads.
    with filelock.FileLock(folder / "build.lock"), contextlib.redirect_stdout(io.StringIO()):
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    # A builder reads its splits when it is made, and another run may have built them since.
    return _builder(data)


def _builder(data: DataSettings) -> BouncingBalls:
    # TFDS knows a dataset only by its name, so the name has to change with the settings.
    defining = repr([float(getattr(data, key)) for key in _DEFINING_KEYS])
    name = hashlib.sha256(defining.encode()).hexdigest()[:12]
    return BouncingBalls(
        config=_Config(name=name, data=data),
        data_dir=Path(data.cache_dir).expanduser() if data.cache_dir else None,
        file_format="array_record",
    )


def read_split(data: DataSettings, split: str, count: int) -> Iterator[dict[str, np.ndarray]]:
    """Yields the first `count` videos of a split, as `simulate_split` does."""
    source = prepared_builder(data).as_data_source(split=split)
    return (source[index] for index in range(count))
