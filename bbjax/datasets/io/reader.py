"""The one reader of users' videos: `data.path`, `predict --input` and `score`."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bbjax.datasets.io import formats, layouts, ranges
from bbjax.datasets.io.ranges import Range, Values
from bbjax.datasets.io.scanning import scanned
from bbjax.datasets.io.stored import Request, Stored
from bbjax.datasets.manifest import Manifest
from bbjax.datasets.scaling import Scale
from bbjax.datasets.trajectories import (
    Trajectories,
    Video,
    are_fields,
    frame_size,
    kind_of,
    videos_in,
)
from bbjax.datasets.units import in_units_of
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
        has_gaps: Whether any value is missing.
    """

    label: str
    items: list[Video]
    by_file: dict[str, Values]
    grey: bool
    lowest_fourth: float
    has_gaps: bool

    @property
    def is_field(self) -> bool:
        return are_fields(self.items, self.has_gaps)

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

    def scaled(self, limits: Range, flag: str, keep_colour: bool = False) -> Trajectories:
        """The videos with this black and white. It logs how they were read."""
        (height, width, channels), values = frame_size(self.items[0]), self.values
        if channels == 4 and self.lowest_fourth >= limits[1]:
            channels = 3  # An alpha channel that is opaque everywhere says nothing.
        if channels == 3 and self.grey and not keep_colour:
            channels = 1
        videos = Trajectories(self.items, (height, width, channels), limits, has_gaps=self.has_gaps)
        log.info("Read %s: %s", self.label, _describe(videos))
        if not values.lie_in(limits):
            log.warning(
                "%s runs from %g to %g, and is clipped to %g and %g. %s would keep all values.",
                *(self.label, values.low, values.high, *limits, values.as_flag(flag)),
            )
        return videos

    def as_field(
        self, scale: Scale | None = None, trained_on: Manifest | None = None
    ) -> Trajectories:
        """The videos in their own units. A model's scale is carried over to those."""
        videos = Trajectories(self.items, frame_size(self.items[0]), has_gaps=self.has_gaps)
        if scale:
            require(
                self.values.kind != "uint8" or (trained_on and trained_on.kind == "uint8"),
                f"{self.label} holds pictures, but the model takes {_named(scale.labels)}: convert "
                "them to floats",
            )
            grid = self.items[0].grid
            scale = in_units_of(scale, videos.labels, grid and grid.step_hours, self.label)
        log.info("Read %s: %s", self.label, _describe(videos, self.values))
        return dataclasses.replace(videos, scale=scale)


def read_videos(
    source: Origin | Mapping[str, Origin],
    layout: str = "",
    key: str = "",
    value_range: str = "",
    *,
    flag: str = "--",
    like: Trajectories | None = None,
    keep_colour: bool = False,
) -> Trajectories:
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
        if request.preparation and not stored.prepared:
            videos = [_prepared(file, video, request) for video in videos]
        videos = [dataclasses.replace(video, name=name, grid=stored.grid) for video in videos]
        _require_alike(file, videos[0], (items or videos)[0], request)
        items += videos
    if {frame_size(video)[2] for video in items} == {1, 3}:
        items = [dataclasses.replace(v, as_colour=frame_size(v)[2] == 1) for v in items]
    first, key = next(iter(origins.values())), found[0][2].key
    label = str(first if isinstance(first, str | Path) else "data") + (f" [{key}]" if key else "")
    if layout and all(stored.layout for *_, stored in found):
        log.warning("%slayout has no effect on %s, whose format fixes it.", request.flag, label)
    if request.key and not any(stored.key for *_, stored in found):
        log.warning("%skey has no effect on %s, which has no named arrays.", request.flag, label)
    return Opened(label, *scanned(label, items, request.cut))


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


def _prepared(file: Path, video: Video, request: Request) -> Video:
    prepare = request.preparation
    chosen = prepare.chosen(video.length, request.last)
    request.require_size(file, *frame_size(video)[:2])
    request.reserve(file, len(chosen) * prepare.apply(video.span(0, 1).raw()[0]).nbytes)
    array = request.spool.keep(prepare.apply(video.span(n, 1).raw()[0]) for n in chosen)
    return Video(array, "THWC", len(chosen))


def _require_alike(file: Path, video: Video, first: Video, request: Request) -> None:
    size, first_size = frame_size(video), frame_size(first)
    request.require_size(file, *size[:2])
    most = layouts.MAX_CHANNELS
    require(size[2] <= most, f"{file} has {size[2]} channels; the limit is {most}")
    labels = [v.grid and v.grid.labels for v in (video, first)]
    require(labels[0] == labels[1], f"{file} does not have the first video's variables and units")
    kinds = [kind_of(v.array.dtype) for v in (video, first)]
    channels_mix = size[2] == first_size[2] or {size[2], first_size[2]} == {1, 3}
    require(
        channels_mix and (size[:2], kinds[0]) == (first_size[:2], kinds[1]),
        f"{file} has frames of {size} {kinds[0]}, but the first video has {first_size} {kinds[1]}",
    )


def _named(labels: Sequence[tuple[str, str]]) -> str:
    return ", ".join(f"{name} in {unit}" if unit else name for name, unit in labels)


def _describe(videos: Trajectories, of_field: Values | None = None) -> str:
    first, lengths = videos.items[0], sorted({videos.lengths.min(), videos.lengths.max()})
    meaning = "black {:g}, white {:g}".format(*videos.value_range)
    if of_field:
        meaning = f"{_named(videos.labels)}, from {of_field.low:g} to {of_field.high:g}"
    return (
        f"{len(videos)} video{'s' * (len(videos) > 1)} of {' to '.join(map(str, lengths))} frames, "
        f"{' x '.join(map(str, videos.frame_shape))}; {first.array.dtype} as {first.layout}, "
        f"{meaning}{', with missing pixels' * videos.has_gaps}."
    )
