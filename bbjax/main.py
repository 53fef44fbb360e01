"""The entry point: a command line in, an exit status out."""

import contextlib
import ctypes
import gc
import importlib.util
import logging
import platform
import signal
import sys
import threading
from collections.abc import Iterator, Sequence

from absl import logging as absl_logging
from absl.logging import converter

from bbjax.cli.parsing import parse
from bbjax.errors import Interrupted, UserError

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """Otherwise glibc maps scratch memory afresh, and up to half of a CPU's step is page faults."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        # Another thread's arena keeps no block over 64 MB. A GPU's host needs no such blocks, and
        # its many threads would queue for one arena while they compile.
        if not importlib.util.find_spec("jax_plugins"):
            libc.mallopt(_M_ARENA_MAX, 1)


@contextlib.contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """As an exception, it lets a half-written file be removed."""

    def stop(number: int, _: object) -> None:
        raise Interrupted(number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # The process is ours, and not a caller's.
        keep_freed_memory()
    gc.set_threshold(50_000)  # Importing and tracing make many objects, and few of them garbage.
    log, verbosity = logging.getLogger("bbjax"), absl_logging.get_verbosity()
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    try:
        flags = parse(sys.argv[1:] if arguments is None else arguments)
        log.setLevel(converter.absl_to_standard(flags.verbosity))
        from bbjax.cli import commands  # Only now, so that `--help` loads no heavy library.

        with _stopping_on_sigterm():
            commands.run(flags)
    except (UserError, OSError, MemoryError) as error:
        print("error:", *(str(error) or "out of memory").split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        return 128 + (stop.signal if isinstance(stop, Interrupted) else 2)
    finally:
        log.handlers, log.propagate = [], True
        log.setLevel(logging.NOTSET)
        absl_logging.set_verbosity(verbosity)
    return 0


if __name__ == "__main__":
    sys.exit(main())
