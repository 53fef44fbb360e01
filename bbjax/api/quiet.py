"""Keeps Orbax's and TFDS's chatter off the terminal."""

import contextlib
import logging
from collections.abc import Iterator

from absl import logging as absl_logging


@contextlib.contextmanager
def quiet_libraries() -> Iterator[None]:
    """Unless absl's verbosity asks for debugging."""
    logger = absl_logging.get_absl_logger()
    level = logger.level
    if not absl_logging.level_debug():
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
