"""Puts the files of a video's frames in order, and notices if they are not one even series."""

import collections
import itertools
import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bbjax.errors import require

log = logging.getLogger(__name__)

# A minus sign stands first or after a separator; elsewhere it is a hyphen.
_SIGN = r"(?:(?<![^_= ])-)?"
_WHOLE, _DECIMAL = re.compile(rf"{_SIGN}\d+"), re.compile(rf"{_SIGN}\d+(?:\.\d+)?(?:e[-+]\d+)?")


def in_order(paths: Sequence[Path]) -> list[Path]:
    """By the numbers in their names: `2` before `10`, and `t_0.25` before `t_0.5`."""
    names = [path.stem.casefold() for path in paths]
    number = _DECIMAL
    if len({_key(name, _DECIMAL) for name in names}) < len(set(names)):
        number = _WHOLE  # With both 1.1 and 1.10, the dot only separates.
    patterns = collections.Counter(number.sub("#", name) for name in names)
    (commonest, count), *others = patterns.most_common()
    folder = paths[0].parent
    require(
        not others or count < max(2, len(names) / 4),
        f"{folder} holds more than one series of frames ({commonest}, {others and others[0][0]}): "
        "give each a folder of its own",
    )
    found = sorted(zip((_key(name, number) for name in names), paths, strict=True))
    for (first, one), (second, other) in itertools.pairwise(found):
        require(first != second, f"{folder} has one frame twice: {one.name} and {other.name}")
    ordered = [path for _, path in found]
    if not others:
        _warn_if_uneven(ordered, np.array([key[1::2] for key, _ in found], float))
    return ordered


def _key(name: str, number: re.Pattern[str]) -> tuple[str | float, ...]:
    """Text and numbers in turn. Python's integers keep a long time stamp exact."""
    texts, numbers = number.split(name), number.findall(name)
    values = [int(text) if _WHOLE.fullmatch(text) else float(text) for text in numbers]
    return (*itertools.chain(*zip(texts, values, strict=False)), texts[-1])


def _warn_if_uneven(paths: list[Path], numbers: np.ndarray) -> None:
    steps = np.diff(numbers, axis=0)
    if not steps.size:
        return
    usual = np.median(steps, axis=0)
    uneven = np.flatnonzero((np.abs(steps - usual) > np.abs(usual) / 2).any(1))
    if len(uneven):
        before, after = (path.name for path in paths[uneven[0] :][:2])
        log.warning(
            "The numbers in %s jump %d times, first from %s to %s. If frames are missing there, or "
            "another video starts, give each part a folder of its own.",
            *(paths[0].parent, len(uneven), before, after),
        )
