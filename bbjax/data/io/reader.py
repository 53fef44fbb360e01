"""The one reader of users' videos: `data.path`, `predict --input` and `score`."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bbjax.data.io import formats, layouts, ranges
from bbjax.data.io.ranges import Range, Values
from bbjax.data.io.stored import Request, Stored
from bbjax.data.manifest import Manifest
from bbjax.data.videos import Video, Videos, blocks, kind_of, videos_in
from bbjax.errors import UserError, require
from bbjax.files import local_path

log = logging.getLogger(__name__)

Arrays = np.ndarray | Sequence[np.ndarray]
Origin = str | Path | Arrays


class Opened(NamedTuple):
    """Videos whose axes and values are known, but not yet which values are black and white.

    Attributes:
        by_file: The stored values of each file.
        grey: Whether they have three or four channels, of which the first three are equal.
        lowest_fourth: The lowest value of a fourth channel.
    """

    label: str
    items: list[Video]
    by_file: dict[str, Values]
    grey: bool
    lowest_fourth: float

    @property
    def values(self) -> Values:
        return ranges.together(self.by_file)

    def inferred_range(self, flag: str, overshoot: bool = False) -> Range:
        try:
            return ranges.infer_range(self.by_file, flag, overshoot)
        except UserError as error:
            raise UserError(f"{self.label}: {error}") from None

    def range_for(self, given: str, flag: str, trained_on: Manifest | None = None) -> Range:
        """The user's range; or that of a model's training videos of the same type; or the usual."""
        if given:
            return ranges.parse_range(given, flag)
        if not trained_on or trained_on.kind != self.values.kind:
            return self.inferred_range(flag)
        limits, usual = trained_on.value_range, ranges.usual_range(self.values)
        if usual not in (None, limits) and self.values.high:
            log.warning(
                "%s is read with black %g and white %g, as in training. If it is on another scale, "
                "give %srange.",
                *(self.label, *limits, flag),
            )
        return limits

    def scaled(self, limits: Range, flag: str, keep_colour: bool = False) -> Videos:
        """The videos with this black and white. It logs how they were read."""
        (height, width, channels), values = _frame_size(self.items[0]), self.values
        if channels == 4 and self.lowest_fourth >= limits[1]:
            channels = 3  # An alpha channel that is opaque everywhere says nothing.
        if channels == 3 and self.grey and not keep_colour:
            channels = 1
        videos = Videos(self.items, (height, width, channels), limits)
        log.info("Read %s: %s", self.label, _describe(videos))
        if not values.lie_in(limits):
            log.warning(
                "%s runs from %g to %g, and is clipped to %g and %g. %s would keep all values.",
                *(self.label, values.low, values.high, *limits, values.as_flag(flag)),
            )
        return videos


def read_videos(
    source: Origin | Mapping[str, Origin],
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
            such files hold: an array, or a list of arrays. Or several of these, by name.
        layout: The axes of arrays, such as "TNHW"; inferred if empty.
        key: The array to take from a file that has several.
        value_range: The values of black and white, such as "0,255"; inferred if empty.
        flag: What comes before `layout`, `key` and `range` on the user's command line.
        like: Videos whose layout an array of the same shape shares.
        keep_colour: Keep three channels even if they are equal. Otherwise that is grey.
    """
    opened = open_videos(source, layout, Request(key, flag), like.items[0] if like else None)
    return opened.scaled(opened.range_for(value_range, flag), flag, keep_colour)


def open_videos(
    source: Origin | Mapping[str, Origin], layout: str, request: Request, like: Video | None = None
) -> Opened:
    """`read_videos`, up to the choice of a range."""
    origins = source if isinstance(source, Mapping) else {"": source}
    found = [array for name, origin in origins.items() for array in _arrays(name, origin, request)]
    items: list[Video] = []
    for file, name, stored in found:
        twins = [video for video in (*items[-1:], like) if video]
        videos = _videos_of(file, stored, layout, twins, request.flag)
        _require_alike(file, videos[0], (items or videos)[0], request)
        items += [dataclasses.replace(video, name=name) for video in videos]
    if {_frame_size(video)[2] for video in items} == {1, 3}:
        items = [dataclasses.replace(v, as_colour=_frame_size(v)[2] == 1) for v in items]
    first, key = next(iter(origins.values())), found[0][2].key
    label = str(first if isinstance(first, str | Path) else "data") + (f" [{key}]" if key else "")
    if layout and all(stored.layout for *_, stored in found):
        log.warning("%slayout has no effect on %s, whose format fixes it.", request.flag, label)
    if request.key and not any(stored.key for *_, stored in found):
        log.warning("%skey has no effect on %s, which has no named arrays.", request.flag, label)
    return _scanned(label, items)


def _arrays(prefix: str, origin: Origin, request: Request) -> list[tuple[Path, str, Stored]]:
    """Each array, with its file, and a name that stays if the whole is moved."""
    if not isinstance(origin, str | Path):
        arrays = origin if isinstance(origin, list | tuple) else [origin]
        require(len(arrays), "data holds no videos")
        return [(Path("data"), f"array {n}", Stored(np.asarray(a))) for n, a in enumerate(arrays)]
    path = local_path(origin)
    require(path.exists(), f"no such file or folder: {path}")
    found = list(formats.find(path, request))
    require(found, f"{path} holds no videos or frames")
    names = (Path(prefix, file.relative_to(path)).as_posix() for file, _ in found)
    return [(file, name, stored) for name, (file, stored) in zip(names, found, strict=True)]


def _videos_of(
    file: Path, stored: Stored, layout: str, twins: list[Video], flag: str
) -> list[Video]:
    shape = stored.array.shape
    require(stored.array.dtype.kind in "biuf", f"{file} holds {stored.array.dtype}, not pixels")
    require(shape and math.prod(shape), f"{file} holds an empty array, of shape {shape}")
    shared = next((video.layout for video in twins if video.array.shape == shape), "")
    try:
        axes = stored.layout or layout or shared
        axes = axes or layouts.infer_layout(stored.array, flag, file.suffix.lower() == ".mat")
        return videos_in(stored.array, layouts.checked_layout(axes, shape, flag))
    except UserError as error:
        raise UserError(f"{file}: {error}") from None


def _frame_size(video: Video) -> tuple[int, ...]:
    sizes = dict(zip(video.layout, video.array.shape, strict=True))
    side = math.isqrt(sizes.get("F", 0))
    return sizes.get("H", side), sizes.get("W", side), 3 if video.as_colour else sizes.get("C", 1)


def _require_alike(file: Path, video: Video, first: Video, request: Request) -> None:
    size, first_size = _frame_size(video), _frame_size(first)
    request.require_size(file, *size[:2])
    most = layouts.MAX_CHANNELS
    require(size[2] <= most, f"{file} has {size[2]} channels; the limit is {most}")
    kinds = [kind_of(v.array.dtype) for v in (video, first)]
    channels_mix = size[2] == first_size[2] or {size[2], first_size[2]} == {1, 3}
    require(
        channels_mix and (size[:2], kinds[0]) == (first_size[:2], kinds[1]),
        f"{file} has frames of {size} {kinds[0]}, but the first video has {first_size} {kinds[1]}",
    )


def _scanned(label: str, items: list[Video]) -> Opened:
    """Goes through all values once, a block at a time, for their range and their channels."""
    size, by_file = _frame_size(items[0]), dict[str, Values]()
    lowest_fourth, grey = math.inf, size[2] in (3, 4)
    for video in items:
        dtype, low, high = by_file.get(video.name, (video.array.dtype, math.inf, -math.inf))
        for block in blocks(video, math.prod(size)):
            extremes = float(block.min()), float(block.max())
            require(np.isfinite(extremes).all(), f"{label} holds values that are NaN or infinite")
            low, high = min(low, extremes[0]), max(high, extremes[1])
            grey = grey and bool((block[..., 1:3] == block[..., :1]).all())
            if size[2] == 4:
                lowest_fourth = min(lowest_fourth, float(block[..., 3].min()))
        by_file[video.name] = Values(dtype, low, high)
    return Opened(label, items, by_file, grey, lowest_fourth)


def _describe(videos: Videos) -> str:
    first, lengths = videos.items[0], sorted({videos.lengths.min(), videos.lengths.max()})
    black, white = videos.value_range
    return (
        f"{len(videos)} video{'s' * (len(videos) > 1)} of {' to '.join(map(str, lengths))} frames, "
        f"{' x '.join(map(str, videos.frame_shape))}; {first.array.dtype} as {first.layout}, "
        f"black {black:g}, white {white:g}."
    )
