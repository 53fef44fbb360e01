"""Users' paths, and files that are written whole or not at all."""

import contextlib
import contextvars
import glob
import json
import math
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from bbjax.errors import UserError, require

_INPUTS = contextvars.ContextVar[set[tuple[int, int]]]("inputs")
_HEAD_BYTES = 2**16


def local_path(given: str | Path) -> Path:
    """A user's path, with `~` expanded. `Path` would take an address for a local folder."""
    require(
        not re.match(r"[a-zA-Z][\w+.-]+:/", str(given)),
        f"{given} is not a local path: mount the bucket or copy the files, and give that folder",
    )
    return Path(given).expanduser()


@contextlib.contextmanager
def guarding_inputs() -> Iterator[None]:
    """Within it, no file that has been given to `protect` can be replaced."""
    token = _INPUTS.set(_INPUTS.get(set()))
    try:
        yield
    finally:
        _INPUTS.reset(token)


def protect(path: Path, is_input: bool = True) -> None:
    if (inputs := _INPUTS.get(None)) is not None and path.exists():
        (inputs.add if is_input else inputs.discard)(_identity(path))


def _identity(path: Path) -> tuple[int, int]:
    """The same through any link."""
    status = path.stat()
    return status.st_dev, status.st_ino


def require_replaceable(path: Path, sign: str = "", kind: str = "") -> None:
    """The one guard of every file that bbjax writes.

    It refuses an input of the present call and, given a `sign`, any file that does not show by it
    that it is of bbjax's own `kind`. The sign is a member of an `.npz`, or else a piece of text.
    """
    if not path.is_file():
        return
    remedy = "choose another --output or --workdir"
    require(_identity(path) not in _INPUTS.get(()), f"cannot overwrite {path}, an input: {remedy}")
    if sign and path.stat().st_size:
        require(_shows(path, sign), f"{path} is there already, and is not {kind}: {remedy}")


def _shows(path: Path, sign: str) -> bool:
    if path.suffix != ".npz":
        with path.open("rb") as file:
            return sign.encode() in file.read(_HEAD_BYTES)
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return f"{sign}.npy" in archive.namelist()
    return False


@contextlib.contextmanager
def replacing(path: Path, sign: str = "", kind: str = "") -> Iterator[Path]:
    """Yields a temporary path beside `path`, which takes its place if the block succeeds.

    Enter it before long work: a path that cannot be written, or that `require_replaceable` guards,
    is refused at once.
    """
    require(not path.is_dir(), f"cannot write {path}: it is a folder")
    require_replaceable(path, sign, kind)
    temporary = path.absolute().with_name(f".{os.getpid()}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_leftovers(path)
        temporary.touch()
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _remove_leftovers(path: Path) -> None:
    """The partial files of processes that were killed while they wrote this path."""
    for partial in path.parent.glob(f".[1-9]*.{glob.escape(path.name)}"):
        number = partial.name[1 : -len(path.name) - 1]
        if number.isdecimal() and len(number) < 8 and not psutil.pid_exists(int(number)):
            partial.unlink(missing_ok=True)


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
