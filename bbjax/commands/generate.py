"""`bbjax generate`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from bbjax.config import load_settings
from bbjax.data.simulation import SPLITS
from bbjax.data.splits import load_clips
from bbjax.errors import require
from bbjax.files import replacing
from bbjax.machine import configure_libraries


def run(flags: argparse.Namespace) -> None:
    configure_libraries()
    data = load_settings(flags.config, flags.overrides).data
    require(not data.path, "generate makes bouncing balls, so it takes no data.path")
    require(flags.output or data.source == "tfds", "with data.source=simulate, give --output")
    if flags.output:
        require(flags.output.endswith(".npz"), f"cannot write {flags.output}: use .npz")
        with replacing(Path(flags.output).expanduser()) as temporary:
            arrays: dict[str, Any] = {
                f"{split}_{name}": array
                for split in SPLITS
                for name, array in load_clips(data, split)._asdict().items()
            }
            np.savez_compressed(temporary, **arrays)
        print(f"Exported: {flags.output}")
    if data.source == "tfds":
        from bbjax.data.tfds_builder import prepared_builder  # TFDS takes seconds to import.

        print(f"Dataset: {prepared_builder(data).data_dir}")
