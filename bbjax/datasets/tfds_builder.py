"""Keeps simulated videos as a TFDS dataset, with no need of TensorFlow."""

import contextlib
import functools
import io
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import tensorflow_datasets as tfds

from bbjax.bars import bar
from bbjax.files import local_path

log = logging.getLogger(__name__)

Example = dict[str, np.ndarray]


class Stored(NamedTuple):
    """What to store.

    Attributes:
        name: The dataset's folder.
        fingerprint: The folder within it. TFDS knows a dataset only by these two names.
        counts: Each split's number of videos.
        examples: Yields so many first videos of a split.
        cache_dir: Where datasets are kept; empty for TFDS's own choice.
    """

    name: str
    fingerprint: str
    counts: dict[str, int]
    examples: Callable[[str, int], Iterator[Example]]
    cache_dir: str


def prepared_builder(dataset: Stored) -> Any:
    """Builds the dataset unless it is there. TFDS names its folder only once it is complete."""
    builder = _builder(dataset)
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
    return _builder(dataset)


def read_split(dataset: Stored, split: str, count: int) -> Iterator[Example]:
    """Yields what `dataset.examples` does."""
    source = prepared_builder(dataset).as_data_source(split=split)
    return (source[index] for index in range(count))


class Frames:
    """A split as `[N, T, H, W, C]`. Each video is read when it is first sliced, and then kept."""

    def __init__(self, dataset: Stored, split: str) -> None:
        source = prepared_builder(dataset).as_data_source(split=split)
        self._video = functools.cache(lambda index: source[index]["frames"])
        self.shape, self.dtype = (len(source), *self._video(0).shape), self._video(0).dtype

    def __getitem__(self, where: tuple[Any, ...]) -> Any:
        return self._video(where[0])[where[1:]]


def _builder(dataset: Stored) -> Any:
    class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
        name = dataset.name
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> Any:
            features = {
                key: tfds.features.Tensor(shape=a.shape, dtype=a.dtype.type, encoding="bytes")
                for key, a in next(dataset.examples("train", 1)).items()
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
            )

        def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
            return {split: self._generate_examples(split) for split in dataset.counts}

        def _generate_examples(self, split: str) -> Iterator[tuple[int, Example]]:
            count = dataset.counts[split]
            videos = dataset.examples(split, count)
            yield from enumerate(bar(videos, desc=f"{split} videos", total=count, leave=False))

    return Builder(
        config=tfds.core.BuilderConfig(name=dataset.fingerprint),
        data_dir=local_path(dataset.cache_dir) if dataset.cache_dir else None,
        file_format="array_record",
    )
