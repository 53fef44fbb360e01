"""Tells one scored model or function from another, so that neither replaces the other's results."""

import functools
import hashlib
import inspect
import types
from typing import Any

import jax
import numpy as np

from bbjax.runs.predictor import Predictor


def identity_of(model: Any) -> str:
    """A digest of a model's weights; or of a function's code, and of the values bound to it."""
    return hashlib.sha256(repr(_described(model, depth=3)).encode()).hexdigest()[:16]


def _described(value: Any, depth: int) -> Any:
    def inner(*parts: Any) -> list[Any]:
        return [_described(part, depth - 1) for part in parts] if depth else []

    match value:
        case str() | int() | float() | None:
            return value
        case tuple():  # Lists and dicts are left out: they may count or keep a function's calls.
            return [_described(part, depth) for part in value]
        case np.ndarray() | jax.Array():
            return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
        case Predictor():
            return _described(tuple(jax.tree.leaves(value.variables)), depth)
        case types.CodeType():
            return value.co_code, value.co_names, _described(value.co_consts, depth)
        case types.FunctionType():
            bound = inspect.getclosurevars(value).nonlocals.values()
            return _described(value.__code__, depth), inner(value.__defaults__, *bound)
        case types.MethodType():
            return inner(value.__func__, value.__self__)
        case functools.partial():
            return inner(value.func, value.args, tuple(value.keywords.items()))
    return type(value).__qualname__
