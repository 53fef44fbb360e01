"""The one reader of users' videos: `data.path`, `predict --input` and `score`."""

import dataclasses
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from bbjax.data.io import formats, layouts
from bbjax.data.videos import Video, Videos, blocks, videos_in
from bbjax.errors import UserError, require
from bbjax.files import local_path

log = logging.getLogger(__name__)

Arrays = np.ndarray | Sequence[np.ndarray]


def read_videos(
    source: str | Path | Arrays,
    layout: str = "",
    key: str = "",
    value_range: str = "",
    *,
    flag: str = "--",
    like: Videos | None = None,
    keep_colour: bool = False,
) -> Videos:
    """Opens a file or folder, checks every value, and logs how it was read.

    Args:
        source: An array file, a movie, a folder of frames, or a folder of such videos. Or what
            such files hold: an array, or a list of arrays.
        layout: The axes of arrays, such as "TNHW"; inferred if empty.
        key: The array to take from a file that has several.
        value_range: The values of black and white, such as "0,255"; inferred if empty.
        flag: What comes before `layout`, `key` and `range` on the user's command line.
        like: Videos whose layout an array of the same shape shares.
        keep_colour: Keep three channels even if they are equal. Otherwise that is grey.
    """
    if isinstance(source, str | Path):
        path = local_path(source)
        require(path.exists(), f"no such file or folder: {path}")
        found = list(_find(path, formats.Opener(key, flag)))
    else:
        path, arrays = Path("data"), source if isinstance(source, list | tuple) else [source]
        found = [(path, formats.Stored(np.asarray(array))) for array in arrays]
    require(found, f"{path} holds no videos or frames")
    items: list[Video] = []
    for file, stored in found:
        shape = stored.array.shape
        require(stored.array.dtype.kind in "biuf", f"{file} holds {stored.array.dtype}, not pixels")
        require(shape and math.prod(shape), f"{file} holds an empty array, of shape {shape}")
        twins = [
            v for v in (*items[-1:], *(like.items[:1] if like else ())) if v.array.shape == shape
        ]
        try:
            axes = stored.layout or layout or (twins[0].layout if twins else "")
            axes = axes or layouts.infer_layout(stored.array, flag)
            videos = videos_in(stored.array, layouts.checked_layout(axes, shape, flag))
        except UserError as error:
            raise UserError(f"{file}: {error}") from None
        _require_alike(file, videos[0], (items or videos)[0])
        items += videos
    if {_frame_size(video)[2] for video in items} == {1, 3}:
        items = [dataclasses.replace(v, as_colour=_frame_size(v)[2] == 1) for v in items]
    result = _interpret(path, items, value_range, flag, keep_colour)
    log.info("Read %s", _describe(path, found[0][1].key, result))
    return result


def _find(path: Path, opener: formats.Opener) -> Iterator[tuple[Path, formats.Stored]]:
    if not path.is_dir():
        yield from ((path, stored) for stored in opener.open(path))
        return
    import natsort

    visible = [entry for entry in path.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
    entries = natsort.natsorted(visible, key=lambda entry: entry.stem.casefold())
    images = [entry for entry in entries if entry.suffix.lower() in formats.IMAGE_SUFFIXES]
    others = [e for e in entries if e.is_dir() or e.suffix.lower() in formats.VIDEO_SUFFIXES]
    videos = [found for entry in others for found in _find(entry, opener)]
    if videos:
        require(len(images) < 2, f"{path} holds both frames and videos: move one kind elsewhere")
        yield from videos
    elif images:
        yield path, opener.frames(images)


def _frame_size(video: Video) -> tuple[int, ...]:
    sizes = dict(zip(video.layout, video.array.shape, strict=True))
    side = math.isqrt(sizes.get("F", 0))
    return sizes.get("H", side), sizes.get("W", side), 3 if video.as_colour else sizes.get("C", 1)


def _require_alike(file: Path, video: Video, first: Video) -> None:
    size, first_size = _frame_size(video), _frame_size(first)
    formats.require_frame_size(file, *size[:2])
    require(size[2] <= 64, f"{file} has {size[2]} channels; the limit is 64")
    kinds = ["floats" if v.array.dtype.kind == "f" else v.array.dtype.name for v in (video, first)]
    channels_mix = size[2] == first_size[2] or {size[2], first_size[2]} == {1, 3}
    require(
        channels_mix and (size[:2], kinds[0]) == (first_size[:2], kinds[1]),
        f"{file} has frames of {size} {kinds[0]}, but the first video has {first_size} {kinds[1]}",
    )


def _interpret(
    path: Path, items: Sequence[Video], value_range: str, flag: str, keep_colour: bool
) -> Videos:
    """Goes through all values once, a block at a time, for their range and their channels."""
    height, width, channels = _frame_size(items[0])
    low, high, lowest_fourth, grey = math.inf, -math.inf, math.inf, channels in (3, 4)
    for block in blocks(items, height * width * channels):
        extremes = float(block.min()), float(block.max())
        require(np.isfinite(extremes).all(), f"{path} holds values that are NaN or infinite")
        low, high = min(low, extremes[0]), max(high, extremes[1])
        grey = grey and bool((block[..., 1:3] == block[..., :1]).all())
        if channels == 4:
            lowest_fourth = min(lowest_fourth, float(block[..., 3].min()))
    try:
        limits = (
            layouts.parse_range(value_range, flag)
            if value_range
            else layouts.infer_range(items[0].array.dtype, low, high, flag)
        )
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if channels == 4 and lowest_fourth >= limits[1]:
        channels = 3  # An alpha channel that is opaque everywhere says nothing.
    if channels == 3 and grey and not keep_colour:
        channels = 1
    return Videos(items, (height, width, channels), limits)


def _describe(path: Path, key: str, videos: Videos) -> str:
    first, lengths = videos.items[0], sorted({videos.lengths.min(), videos.lengths.max()})
    black, white = videos.value_range
    return (
        f"{path}{f' [{key}]' if key else ''}: {len(videos)} video{'s' * (len(videos) > 1)} of "
        f"{' to '.join(map(str, lengths))} frames, {' x '.join(map(str, videos.frame_shape))}; "
        f"{first.array.dtype} as {first.layout}, black {black:g}, white {white:g}."
    )
