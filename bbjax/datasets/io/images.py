"""What Pillow reads: folders of frames, GIFs, APNGs, animated WebPs and TIFF stacks."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bbjax.datasets.io.stored import Request, Stored
from bbjax.errors import require

log = logging.getLogger(__name__)

SUFFIXES = (".png", ".apng", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_LEAST_DELAY = 20  # A GIF counts in tens of milliseconds, so an even, quicker rate is uneven there.
_LONGEST_MERGED_END = 4  # A first or last frame that is shown for longer is a pause.


def frames_in(path: Path) -> int:
    from PIL import Image

    with Image.open(path) as image:  # A camera's JPEG may hold a preview as a second frame.
        return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def open_frame(path: Path, request: Request) -> np.ndarray:
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        turned = image.getexif().get(0x0112, 1) > 4
        request.require_size(path, *image.size[:: 1 if turned else -1])
        request.reserve(path, 3 * math.prod(request.preparation.resize or image.size))
        return _pixels(ImageOps.exif_transpose(image), image.format)


def stacked(
    paths: Sequence[Path], frames: Iterable[np.ndarray], channels: int, request: Request
) -> Stored:
    """One video from the frames of these files, of which some may be grey and others not."""

    def checked() -> Iterator[np.ndarray]:
        kinds, lit, hidden = list[str](), False, False
        for path, frame in zip(paths, frames, strict=True):
            kinds = [*kinds[:1], f"{frame.dtype} {frame.shape[:2]}"]
            require(
                kinds[0] == kinds[-1], f"{path} is {kinds[-1]} but {paths[0].name} is {kinds[0]}"
            )
            shown = np.broadcast_to(on_black(frame), (*frame.shape[:2], channels))
            lit, hidden = (
                lit or bool(shown.any()),
                hidden or (frame.shape[-1] == 4 and np.ptp(frame[..., 3])),
            )
            yield request.preparation.apply(shown)
        require(
            lit or not hidden,
            f"{paths[0]} shows black on a transparent ground, which is read as black: "
            "give it a ground",
        )

    return Stored(request.spool.keep(checked()), "THWC", prepared=True)


def channels_in(path: Path) -> int:
    """Those that `open_frame` leaves, once transparency is gone."""
    from PIL import Image

    with Image.open(path) as image:
        grey = image.mode in ("L", "I", "F") and not image.has_transparency_data
        return 1 if grey or image.mode.startswith("I;16") else 3


def on_black(frame: np.ndarray) -> np.ndarray:
    """The colour under a transparent pixel is no part of the picture."""
    if frame.shape[-1] != 4:
        return frame
    opacity = frame[..., 3:] / np.float32(np.iinfo(frame.dtype).max)
    return np.rint(frame[..., :3] * opacity).astype(frame.dtype)


def open_animation(path: Path, request: Request) -> list[Stored]:
    from PIL import Image, ImageSequence

    with Image.open(path) as image:
        request.require_size(path, image.height, image.width)
        request.reserve(path, 3 * getattr(image, "n_frames", 1) * image.width * image.height)
        frames, delays = [], []
        for frame in ImageSequence.Iterator(image):
            frames.append(_pixels(frame, image.format))
            delays.append(frame.info.get("duration", 0))
        cover = int(image.info.get("default_image", False))  # An APNG's is not in its animation.
    frames = frames[cover:]
    repeats = _repeats(path, np.array(delays[cover:], float), frames)
    request.reserve(path, int(repeats.sum() - len(frames)) * frames[0].nbytes)
    order = np.repeat(np.arange(len(frames)), repeats)
    kept = [frames[order[n]] for n in request.preparation.chosen(len(order), request.last)]
    channels = min(3, max(frame.shape[-1] for frame in frames))
    return [stacked([path] * len(kept), kept, channels, request)]


def _repeats(path: Path, delays: np.ndarray, video: list[np.ndarray]) -> np.ndarray:
    """How often each stored frame counts: once, unless a writer has merged equal frames into it.

    That leaves whole multiples of one usual delay, and no two equal frames in a row.
    """
    once = np.ones(len(delays), int)
    if np.ptp(delays) == 0:
        return once
    usual = delays[delays > 0].min()
    multiples = np.maximum(1, np.rint(delays / usual)).astype(int)
    whole = np.abs(delays - multiples * usual) <= multiples
    for end in (0, -1):
        if multiples[end] > _LONGEST_MERGED_END or not whole[end]:
            multiples[end], whole[end] = 1, True
    merged = usual >= _LEAST_DELAY and whole.all() and 3 * (multiples == 1).sum() >= len(delays)
    if merged and multiples.max() > 1 and not any(map(np.array_equal, video, video[1:])):
        more = multiples.sum() - len(delays)
        log.warning("%s has merged equal frames; they count as %d more.", path, more)
        return multiples
    log.warning("%s shows its frames for uneven times; each counts once.", path)
    return once


def _pixels(image: Any, kind: str | None) -> np.ndarray:
    if image.mode in ("I;16", "I;16B") or (image.mode, kind) == ("I", "PPM"):
        return np.atleast_3d(np.asarray(image).astype(np.uint16))  # Pillow widens a 16-bit PGM.
    if image.has_transparency_data:
        image = image.convert("RGBA")
    elif image.mode not in ("L", "I", "F"):
        image = image.convert("RGB")
    return np.atleast_3d(np.asarray(image))
