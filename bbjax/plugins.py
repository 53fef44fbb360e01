"""Finds a user's model, world or metric by its `module:name`."""

import importlib
import os
import sys
from typing import Any

from bbjax.errors import UserError


def find(kind: str, name: str) -> Any:
    """Imports from the Python path or the current folder. None if the module lacks the name."""
    module, _, attribute = name.partition(":")
    if not module.startswith("bbjax.") and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), attribute, None)
    except ModuleNotFoundError as error:
        raise UserError(
            f"cannot import the {kind} {name!r} ({error}); run from its folder or set PYTHONPATH"
        ) from error


def name_of(choice: str | type) -> str:
    """A class as the `module:Class` that `find` takes."""
    return choice if isinstance(choice, str) else f"{choice.__module__}:{choice.__qualname__}"
