"""Muon (Jordan et al., 2024), with the state and the updates of `optax.contrib.muon`.

Optax gives each matrix a loop of its own, which costs a GPU some forty launches. Here the iteration
runs on the small Gram matrices alone, and on all of a similar size at once.
"""

import collections
from typing import Any

import jax
import jax.numpy as jnp
import optax
from optax.contrib import MuonState

_MOMENTUM = 0.95
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5


def muon(rate: optax.Schedule, weight_decay: float) -> optax.GradientTransformation:
    """Each kernel is an inputs-by-outputs matrix. Adam takes the other weights."""
    of_kernels = optax.chain(
        optax.GradientTransformation(_init, _update),  # type: ignore[arg-type]
        optax.identity(),  # Stored states have an empty entry here.
        optax.add_decayed_weights(weight_decay),
        optax.scale_by_learning_rate(rate),
    )
    of_others = optax.adamw(rate, b2=0.99, weight_decay=0.0, nesterov=True)
    return optax.partition({"muon": of_kernels, "adam": of_others}, _labels)


def _labels(params: Any) -> Any:
    return jax.tree.map_with_path(
        lambda at, _: "muon" if at[-1].key == "kernel" else "adam", params
    )


def _init(params: Any) -> MuonState:
    return MuonState(jnp.int32(0), optax.tree.zeros_like(params), jnp.array(_COEFFICIENTS))


def _update(gradient: Any, state: MuonState, params: Any = None) -> tuple[Any, MuonState]:
    mean, count = optax.tree.update_moment(gradient, state.mu, _MOMENTUM, 1), state.count + 1
    of_mean = _MOMENTUM / (1 - _MOMENTUM ** (count + 1))
    of_gradient = (1 - _MOMENTUM) / (1 - _MOMENTUM**count)
    ahead = jax.tree.map(lambda m, g: of_mean * m + of_gradient * g, mean, gradient)
    kernels, tree = jax.tree.flatten(ahead)
    with jax.default_matmul_precision("highest"):  # A Gram matrix squares what rounding does.
        directions = _orthogonalised([kernel.reshape(-1, kernel.shape[-1]) for kernel in kernels])
    shaped = (found.reshape(k.shape) for found, k in zip(directions, kernels, strict=True))
    return jax.tree.unflatten(tree, shaped), MuonState(count, mean, state.ns_coeffs)


def _tile() -> int:
    """A GPU takes no longer over sides that are padded to a multiple of this."""
    return 1 if jax.default_backend() == "cpu" else 128


def _orthogonalised(matrices: list[jax.Array]) -> list[jax.Array]:
    sizes: dict[int, dict[tuple[int, ...], list[int]]] = collections.defaultdict(dict)
    for index, matrix in enumerate(matrices):
        sizes[-(-min(matrix.shape) // _tile())].setdefault(matrix.shape, []).append(index)
    found: dict[int, jax.Array] = {}
    for shapes in sizes.values():
        stacks = [jnp.stack([matrices[index] for index in group]) for group in shapes.values()]
        for group, stack in zip(shapes.values(), _newton_schulz(stacks), strict=True):
            found |= zip(group, stack, strict=True)
    return [found[index] for index in range(len(matrices))]


def _newton_schulz(stacks: list[jax.Array]) -> list[jax.Array]:
    """Each iteration multiplies a matrix by a polynomial of its Gram matrix; so do all together."""
    grams = [x.mT @ x if x.shape[1] >= x.shape[2] else x @ x.mT for x in stacks]
    side = max(gram.shape[1] for gram in grams)
    gram = jnp.concatenate([jnp.pad(g, [(0, 0), *[(0, side - g.shape[1])] * 2]) for g in grams])
    norm = jnp.sqrt(jnp.trace(gram, axis1=1, axis2=2))[:, None, None] + 1e-8
    gram, (a, b, c), product = gram / norm**2, _COEFFICIENTS, None
    for _ in range(_ITERATIONS):
        factor = a * jnp.eye(side)[None] + b * gram + c * gram @ gram
        gram, product = (
            factor @ gram @ factor,
            factor / norm if product is None else product @ factor,
        )
    results, first = [], 0
    for x in stacks:
        (count, rows, columns), short = x.shape, min(x.shape[1:])
        own, first = product[first : first + count, :short, :short], first + count  # type: ignore[index]
        results.append(x @ own if rows >= columns else (columns / rows) ** 0.5 * own @ x)
    return results
