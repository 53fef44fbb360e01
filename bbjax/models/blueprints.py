"""A Flax module as JSON, and back: the name of its class, and its plain arguments."""

import contextlib
import dataclasses
import inspect
import itertools
import json
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx

from bbjax import plugins
from bbjax.errors import UserError, require

_MOST_GUESSES = 1000
_ACTIVATIONS = "relu gelu silu elu selu celu leaky_relu softplus sigmoid mish"
# All that a stored run can name besides modules.
_NAMED = {name: getattr(jax.nn, name) for name in _ACTIVATIONS.split()}
_NAMED |= {name: getattr(jnp, name) for name in ("tanh", "sin", "float32", "bfloat16")}
_NAMED |= {name: getattr(nn.initializers, name) for name in ("zeros", "ones")}
_described: dict[str, type] = {}  # A class that is defined in a function cannot be imported.


def describe(network: Any, arguments: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Of a module, or of its class with these arguments."""
    kind = network if isinstance(network, type) else type(network)
    require(
        issubclass(kind, nn.Module | nnx.Module),
        f"next_frame takes a Flax linen or NNX module, not {kind.__name__}",
    )
    if kind is not network:
        require(not arguments, "next_frame takes arguments only beside a network's class")
        arguments = _of_linen(network) if isinstance(network, nn.Module) else _of_nnx(network)
    _described[name := plugins.name_of(kind)] = kind
    return name, {key: _encoded(value, kind, key) for key, value in arguments.items()}


def network_class(name: str) -> type:
    found = _described.get(name) or plugins.find("network", name)
    require(
        found or not (name.startswith("__main__:") or "<locals>" in name),
        f"the network {name!r} was defined in a script, a notebook or a function: load it there, "
        "after bbjax.next_frame",
    )
    if not (isinstance(found, type) and issubclass(found, nn.Module | nnx.Module)):
        raise UserError(f"{name!r} is not a Flax linen or NNX module")
    return found


def build(
    kind: type, arguments: str, offered: Mapping[str, Any], key: jax.Array | None, **linen: Any
) -> Any:
    """The module. It also gets those of the `offered` arguments that it takes and lacks."""
    rngs, taken = None if key is None else nnx.Rngs(key), _parameters(kind)
    try:
        given = {k: v for k, v in offered.items() if k in taken} | json.loads(arguments)
        return _made(kind, given, rngs, **linen)
    except (TypeError, KeyError, json.JSONDecodeError) as error:
        raise UserError(f"cannot build {kind.__name__} from {arguments}: {error}") from error


def _made(kind: type, arguments: Mapping[str, Any], rngs: Any, **linen: Any) -> Any:
    given = {name: _decoded(value, rngs) for name, value in arguments.items()}
    if kind is nnx.Sequential:
        return kind(*given["layers"])
    takes_rngs = issubclass(kind, nnx.Module) and "rngs" in _parameters(kind)
    return kind(**given, **({"rngs": rngs} if takes_rngs else linen))


def _parameters(kind: Any) -> dict[str, Any]:
    """The named arguments of a class, with their defaults."""
    _, *listed = inspect.signature(kind.__init__).parameters.values()
    return {p.name: p.default for p in listed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _encoded(value: Any, owner: type, key: str) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple | nnx.List):
        return [_encoded(item, owner, key) for item in value]
    if isinstance(value, nn.Module | nnx.Module):
        return dict(zip(("class", "arguments"), describe(value, {}), strict=True))
    for name, known in _NAMED.items():
        if value is known:
            return {"name": name}
    raise UserError(
        f"a run cannot store the {key} of {owner.__name__}, a {type(value).__name__}: "
        "make it a default of your own class"
    )


def _decoded(value: Any, rngs: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decoded(item, rngs) for item in value)
    if not isinstance(value, dict):
        return value
    if "name" in value:
        return _NAMED[value["name"]]
    kind = network_class(value["class"])
    linen = {"parent": None} if issubclass(kind, nn.Module) else {}
    return _made(kind, value["arguments"], rngs, **linen)


def _of_linen(network: nn.Module) -> dict[str, Any]:
    fields = (f for f in dataclasses.fields(network) if f.init and f.name not in ("parent", "name"))
    values = ((field, getattr(network, field.name)) for field in fields)
    return {field.name: value for field, value in values if value is not field.default}


def _of_nnx(network: nnx.Module) -> dict[str, Any]:
    """NNX keeps no arguments. These are the first, of its attributes and sizes, that rebuild it."""
    kind = type(network)
    if kind is nnx.Sequential:
        return {"layers": network.layers}  # type: ignore[attr-defined]
    wanted, defaults = _structure(network), _parameters(kind)
    defaults.pop("rngs", None)
    held = (v for _, m in nnx.iter_modules(network) for v in vars(m).values())
    sizes = [n for shape in wanted[1] for n in shape]
    numbers = list(dict.fromkeys([*sizes, *(v for v in held if type(v) in (int, float))]))
    choices = []
    for name, default in defaults.items():
        own = [] if default is inspect.Parameter.empty else [default]
        kept = vars(network).get(name, own)
        if kept is not own and not isinstance(kept, nnx.Variable):
            choices.append([kept])
        else:
            choices.append(own + numbers * all(type(value) in (int, float) for value in own))
    for guess in itertools.islice(itertools.product(*choices), _MOST_GUESSES):
        pairs = zip(defaults.items(), guess, strict=True)
        given = {name: value for (name, default), value in pairs if value is not default}
        with contextlib.suppress(Exception):  # A wrong guess may fail in any way.
            plain = {name: _encoded(value, kind, name) for name, value in given.items()}
            if _structure(nnx.eval_shape(lambda p=plain: _made(kind, p, nnx.Rngs(0)))) == wanted:
                return given
    raise UserError(
        f"cannot tell how this {kind.__name__} was built, so a run could not store it: give its "
        f"class and arguments, as in bbjax.next_frame({kind.__name__}, width=32)"
    )


def _structure(network: nnx.Module) -> tuple[Any, list[tuple[int, ...]]]:
    graph, state = nnx.split(network)
    return graph, [leaf.shape for leaf in jax.tree.leaves(state)]
