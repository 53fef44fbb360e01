"""Running out of memory, as a message that says what to change."""

import contextlib
import math
import os
from collections.abc import Iterator
from typing import Any

import jax

from bbjax.config.keys import TrainSettings
from bbjax.errors import UserError, require

_ADVICE = (
    "set train.remat=True, or train.accumulate=2 or more to take the batch in parts; on a GPU, "
    "precision=bfloat16 helps too"
)


@contextlib.contextmanager
def explaining_exhaustion() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        raise UserError(f"out of memory: {_ADVICE}") from error


def require_fitting(variables: Any, train: TrainSettings, frame_shape: tuple[int, ...]) -> None:
    """Refuses, from shapes alone, weights or a batch that the host could not even hold."""
    if not hasattr(os, "sysconf"):
        return
    sizes = {
        "the model's weights need": sum(math.prod(a.shape) for a in jax.tree.leaves(variables)),
        "a batch needs": train.batch_size * train.clip_frames * math.prod(frame_shape),
    }
    room = _physical_bytes() / 1e9
    for what, values in sizes.items():
        require(
            4 * values / 1e9 <= room,
            f"out of memory: {what} {4 * values / 1e9:,.0f} GB of this machine's {room:.0f}; lower "
            "train.batch_size or the model.* sizes",
        )


def require_room(compiled: Any, local_devices: int) -> None:
    """Refuses a step that a CPU cannot hold, since the system would kill it without a word."""
    if jax.default_backend() != "cpu" or not hasattr(os, "sysconf"):
        return
    sizes = compiled.memory_analysis()
    needed = local_devices * (sizes.temp_size_in_bytes + sizes.argument_size_in_bytes)
    room = _physical_bytes()
    require(
        needed <= room,
        f"out of memory: a step needs {needed / 1e9:.0f} GB of this machine's {room / 1e9:.0f}; "
        + _ADVICE,
    )


def device_limit(device: Any) -> int:
    """The bytes that JAX may use on it; 0 for a CPU, which reports no memory of its own."""
    return int((device.memory_stats() or {}).get("bytes_limit", 0))


def _physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
