"""Users' paths, and files that are written whole or not at all."""

import contextlib
import json
import math
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bbjax.errors import UserError, require


def local_path(given: str | Path) -> Path:
    """A user's path, with `~` expanded. `Path` would take an address for a local folder."""
    require(
        not re.match(r"[a-zA-Z][\w+.-]+:/", str(given)),
        f"{given} is not a local path: mount the bucket or copy the files, and give that folder",
    )
    return Path(given).expanduser()


def require_replaceable(path: Path, kind: str, member: str) -> None:
    """Refuses to write over any file but an `.npz` of the same kind, which has this member."""
    if not path.is_file():
        return
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if f"{member}.npy" in archive.namelist():
            return
    raise UserError(f"{path} is there already, and is not {kind}; choose another --output")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path beside `path`, which takes its place if the block succeeds.

    Enter it before long work: a path that cannot be written is refused at once.
    """
    require(not path.is_dir(), f"cannot write {path}: it is a folder")
    temporary = path.absolute().with_name(f".{os.getpid()}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.touch()
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def to_json(value: Any, indent: int | None = 1) -> str:
    """Strict JSON: NumPy values become plain ones, and what is not finite becomes null."""
    return json.dumps(_plain(value), indent=indent, allow_nan=False)


def to_short_json(value: Any) -> str:
    """The same, with each list on one line."""
    return re.sub(
        r"\[\n[^][{}\"]*\]", lambda found: json.dumps(json.loads(found[0])), to_json(value)
    )


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error


def cache_folder() -> Path:
    """For what can be computed again. It may be deleted at any time."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bbjax"
