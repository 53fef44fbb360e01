"""Keeps a step's scratch memory from going back to the system, only to be asked for again."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # glibc's names for them.


@contextlib.contextmanager
def keeping_memory() -> Iterator[None]:
    """Otherwise glibc maps it afresh, and a CPU spends up to half of a step on page faults."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:  # To the values that glibc settles on by itself.
        for name, value in ((_MMAP_MAX, 2**16), (_MMAP_THRESHOLD, 2**25), (_TRIM_THRESHOLD, 2**26)):
            libc.mallopt(name, value)
        libc.malloc_trim(0)
