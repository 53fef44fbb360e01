"""Turns what a caller gives as `data` into settings and an open source."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bbjax.config.idle import idle_keys
from bbjax.config.keys import Settings
from bbjax.datasets import open as worlds
from bbjax.datasets.base import Dataset
from bbjax.datasets.io.reader import Arrays
from bbjax.datasets.recordings import IN_MEMORY, Recordings
from bbjax.datasets.scaling import Scale
from bbjax.datasets.splits import assign
from bbjax.errors import UserError, require
from bbjax.runs.run_config import RunConfig

log = logging.getLogger(__name__)

Data = str | Path | Arrays | None


def with_data(overrides: Mapping[str, Any] | None, data: Data) -> dict[str, Any]:
    """The overrides, with `data` as their `data.path`."""
    overrides = dict(overrides or {})
    if data is not None:
        require("data.path" not in overrides, "give data or data.path, not both")
        overrides["data.path"] = str(data) if isinstance(data, str | Path) else IN_MEMORY
    return overrides


def warn_of_idle(overrides: Mapping[str, Any], settings: Settings) -> None:
    for key, reason in idle_keys(settings).items():
        if key in overrides:
            log.warning("%s has no effect %s.", key, reason)


def opened(
    settings: Settings,
    data: Data,
    earlier: RunConfig | None = None,
    resuming: bool = False,
    train_frames: int = 0,
    scale: Scale | None = None,
) -> tuple[Settings, Dataset]:
    """Opens the videos. Those of an `earlier` run keep its split, wherever they are now.

    Other videos are refused at that run's own path, or if it is `resuming`. With no such run,
    `train_frames` splits them as a run with clips of that length would. A field keeps that run's
    scale, or else the one that is given.
    """
    if not settings.data.path:
        return settings, worlds.open_source(settings)
    arrays = None if isinstance(data, str | Path) else data
    manifest = earlier.manifest if earlier else None
    videos = worlds.read_data(settings.data, arrays, manifest, earlier.scale if earlier else scale)
    if arrays is not None:  # They are known by what they hold.
        named = dataclasses.replace(settings.data, path=f"{IN_MEMORY}{videos.fingerprint}>")
        settings = dataclasses.replace(settings, data=named)
    own = earlier and earlier.settings
    same_place, spans = bool(own and _place(own) == _place(settings)), None
    if manifest and not (changes := manifest.changes(videos)):
        spans = manifest.spans_in(videos)
        if own and _shares(own) != _shares(settings):
            log.warning("The shares have no effect: these videos keep the split of their run.")
    elif manifest:
        require(
            not (same_place or resuming),
            f"the videos in {settings.data.path} are not those of this run ({changes}): put them "
            "back, or use another --workdir",
        )
    elif own and own.data.path == settings.data.path:
        # That run stored no split, but its clips decided one.
        spans = assign(videos.items, own.clip_frames, by_name=False)
    elif own and own.data.path:
        log.warning("This run stored no split, so bbjax cannot tell if it trained on these videos.")
        if not os.path.exists(own.data.path):  # They may be its own, moved.
            with contextlib.suppress(UserError):
                spans = assign(videos.items, own.clip_frames, by_name=False)
    elif train_frames:
        with contextlib.suppress(UserError):  # They may be too short to train on.
            clips = train_frames, settings.eval.clip_frames
            spans = assign(videos.items, clips, _shares(settings))
    source = worlds.open_source(settings, videos, spans)
    if manifest and not spans and isinstance(source, Recordings):
        source.require_unseen(settings.eval.split, manifest)
    return settings, source


def _place(settings: Settings) -> tuple[str, ...]:
    data = settings.data
    return (
        data.path,
        data.validation_path,
        data.test_path,
        data.key,
        data.layout,
        str((data.resize, data.every, data.grey)),
    )


def _shares(settings: Settings) -> tuple[float, float]:
    return settings.data.validation_share, settings.data.test_share
