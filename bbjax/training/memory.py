"""Running out of memory, as a message that says what to change."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import jax

from bbjax.errors import UserError, require

_ADVICE = (
    "set train.remat=True, or train.accumulate=2 or more to take the batch in parts; on a GPU, "
    "train.feed=host and precision=bfloat16 help too"
)


@contextlib.contextmanager
def explaining_exhaustion() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        raise UserError(f"out of memory: {_ADVICE}") from error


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


def _physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
