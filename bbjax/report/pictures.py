"""Frames as pictures: strips, and an animation of truth beside prediction."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from bbjax.evaluation.samples import Samples

_SIDE = 120
_GAP = 6
_TEXT_HEIGHT = 22
_LABEL_WIDTH = 80
_STRIP_FRAMES, _STRIP_CONTEXT = 8, 3
_GIVEN, _PREDICTED = (0, 114, 178), (213, 94, 0)
_FONT = ImageFont.load_default(14)
# Greys and the two border colours: one palette for all frames keeps a GIF small and steady.
_PALETTE = Image.new("P", (1, 1))
_PALETTE.putpalette([*np.repeat(np.linspace(0, 255, 18, dtype=int), 3), *_GIVEN, *_PREDICTED])


def _tile(frame: np.ndarray, border: tuple[int, int, int] | None = None) -> Image.Image:
    """A uint8 frame, enlarged. Past three channels it shows the first."""
    rgb = frame if frame.shape[-1] == 3 else np.repeat(frame[..., :1], 3, axis=-1)
    height, width = (max(1, round(side * _SIDE / max(frame.shape[:2]))) for side in frame.shape[:2])
    tile = Image.fromarray(rgb).resize((width, height), Image.Resampling.NEAREST)
    if border:
        ImageDraw.Draw(tile).rectangle((0, 0, width - 1, height - 1), outline=border, width=2)
    return tile


def _grid(rows: Mapping[str, Sequence[Image.Image | None]], heads: list[str]) -> Image.Image:
    first = next(tile for tiles in rows.values() for tile in tiles if tile)
    width, height = (side + _GAP for side in first.size)
    margin = max(_LABEL_WIDTH, *(int(_FONT.getlength(label)) + 2 * _GAP for label in rows))
    sheet = Image.new(
        "RGB", (margin + width * len(heads), _TEXT_HEIGHT + height * len(rows)), "white"
    )
    draw = ImageDraw.Draw(sheet)
    for column, head in enumerate(heads):
        draw.text((margin + column * width, 3), head, "black", _FONT)
    for row, (label, tiles) in enumerate(rows.items()):
        top = _TEXT_HEIGHT + row * height
        draw.text((2, top + height // 2 - 10), label, "black", _FONT)
        for column, tile in enumerate(tiles):
            if tile:
                sheet.paste(tile, (margin + column * width, top))
    return sheet


def strips(samples: Samples) -> Image.Image:
    """The first video's truth, one-step predictions and free run."""
    videos = {"truth": samples.truth, "one step": samples.one_step, "free run": samples.rollout}
    return labelled_strips(videos, samples)


def show_the_same_video(first: Samples, second: Samples) -> bool:
    same_horizon = first.horizon == second.horizon
    return same_horizon and np.array_equal(first.truth[0], second.truth[0])


def rivals(samples: Mapping[str, Samples], kind: str) -> Image.Image:
    """The first video's truth, above each run's `one_step` or `rollout`."""
    first = next(iter(samples.values()))
    videos = {label: getattr(found, kind) for label, found in samples.items()}
    return labelled_strips({"the truth": first.truth} | videos, first)


def labelled_strips(videos: Mapping[str, np.ndarray], samples: Samples) -> Image.Image:
    """The first row, which is the truth, starts with the last frames of the context."""
    horizon, given = samples.horizon, samples.context[0, -_STRIP_CONTEXT:]
    steps = np.unique(np.rint(np.linspace(0, horizon - 1, _STRIP_FRAMES)).astype(int))
    rows = {
        label: [None if row else _tile(frame, _GIVEN) for frame in given]
        + [_tile(video[0, step]) for step in steps]
        for row, (label, video) in enumerate(videos.items())
    }
    heads = [f"context {at}" for at in range(1 - len(given), 1)]
    return _grid(rows, heads + [f"step {step + 1}" for step in steps])


def preview(predicted: np.ndarray, truth: np.ndarray) -> Image.Image:
    """Some steps of one uint8 rollout `[T, H, W, C]`, below its truth."""
    steps = np.unique(np.rint(np.linspace(0, len(truth) - 1, _STRIP_FRAMES)).astype(int))
    videos = {"truth": truth, "rollout": predicted}
    rows = {label: [_tile(frame) for frame in video[steps]] for label, video in videos.items()}
    return _grid(rows, [f"step {step + 1}" for step in steps])


def reel(samples: Samples, error: np.ndarray | None) -> bytes:
    """The viewer's PNG: a row for each frame, with the truths, the predictions and any errors."""
    blocks = [np.hstack([samples.context, v]) for v in (samples.truth, samples.rollout)]
    blocks += [] if error is None else [np.hstack([np.full_like(samples.context, 255), error])]
    sheet = np.hstack([np.vstack(video) for video in np.concatenate(blocks)])
    buffer = io.BytesIO()
    Image.fromarray(sheet if sheet.shape[-1] == 3 else sheet[..., 0]).save(buffer, "PNG")
    return buffer.getvalue()


def animation(samples: Samples) -> bytes:
    """A GIF with a column for each video. The border turns orange where prediction starts."""
    given = samples.context.shape[1]
    truth, predicted = (
        np.concatenate([samples.context, future], axis=1)
        for future in (samples.truth, samples.rollout)
    )
    sheets = []
    for time in range(predicted.shape[1]):
        border = _GIVEN if time < given else _PREDICTED
        rows = {
            "truth": [_tile(video[time], _GIVEN) for video in truth],
            "prediction": [_tile(video[time], border) for video in predicted],
        }
        head = "context" if time < given else f"step {time - given + 1}"
        sheet = _grid(rows, [head, *[""] * (len(truth) - 1)])
        grey = truth.shape[-1] != 3
        sheets.append(sheet.quantize(palette=_PALETTE, dither=Image.Dither.NONE) if grey else sheet)
    buffer = io.BytesIO()
    sheets[0].save(buffer, "GIF", save_all=True, append_images=sheets[1:], duration=70, loop=0)
    return buffer.getvalue()
