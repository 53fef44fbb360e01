"""The machine and the libraries that a command runs on."""

import importlib.metadata
import os
import platform
import re
from pathlib import Path

import jax

from bbjax import __version__


def hardware() -> str:
    """The device that JAX computes on, in words."""
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        return str(device.device_kind)
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    name, count = named[1] if named else platform.machine(), cores()
    return f"CPU ({name}), {count} core{'s' * (count != 1)}"


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax")}
    return {"bbjax": __version__, "python": platform.python_version(), **libraries}
