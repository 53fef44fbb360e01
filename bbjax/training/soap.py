"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each layer's two Gram matrices."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util

_MOMENTUM, _MEMORY = 0.95, 0.98
REFRESH_STEPS = 20
_FIRST_STEPS = 5  # The Gram matrices change most at the start, so these all refresh.
_LONGEST_SIDE = 1024  # A longer side keeps its own axes: its eigenvectors would cost too much.

Path = tuple[str, ...]
Sides = tuple[jax.Array | None, jax.Array | None]


class Layer(NamedTuple):
    """What SOAP keeps for one matrix. The variance is in the bases, and the mean is not."""

    mean: jax.Array
    variance: jax.Array
    grams: Sides
    bases: Sides


class SoapState(NamedTuple):
    step: jax.Array
    layers: dict[str, Layer]


def refreshes_at(step: Any) -> Any:
    """Whether the update from this step finds new bases."""
    return (step % REFRESH_STEPS == 0) | (step < _FIRST_STEPS)


def scale_by_soap(refresh: bool | None = None) -> optax.GradientTransformation:
    """Turns gradients into directions, as `optax.scale_by_adam` does.

    A caller that knows `refreshes_at` may give it, and so spare a GPU asking the host about it.
    """

    def init(params: Any) -> SoapState:
        layers = {name: _fresh(matrix) for name, matrix in _matrices(params).items()}
        return SoapState(jnp.int32(0), layers)

    def update(gradient: Any, state: SoapState, params: Any = None) -> tuple[Any, SoapState]:
        directions, matrices = {}, _matrices(gradient)
        with jax.default_matmul_precision("highest"):
            layers = {name: _averaged(m, state.layers[name]) for name, m in matrices.items()}
            ways = (
                lambda: {name: _refreshed(layer) for name, layer in layers.items()},
                lambda: {name: (layer.bases, layer.variance) for name, layer in layers.items()},
            )
            if refresh is None:
                turned = jax.lax.cond(refreshes_at(state.step), *ways)
            else:
                turned = ways[not refresh]()
            for name, (bases, variance) in turned.items():
                layer = layers[name]._replace(bases=bases, variance=variance)
                directions[name], layers[name] = _direction(matrices[name], layer, state.step)
        return _like(gradient, directions), SoapState(state.step + 1, layers)

    return optax.GradientTransformation(init, update)  # type: ignore[arg-type]


def _fresh(matrix: jax.Array) -> Layer:
    def sides(scale: float) -> Any:
        return tuple(scale * jnp.eye(n) if 1 < n <= _LONGEST_SIDE else None for n in matrix.shape)

    return Layer(jnp.zeros_like(matrix), jnp.zeros_like(matrix), sides(0.0), sides(1.0))


def _averaged(gradient: jax.Array, layer: Layer) -> Layer:
    grams: Any = tuple(
        None if gram is None else _MEMORY * gram + (1 - _MEMORY) * side @ side.T
        for gram, side in zip(layer.grams, (gradient, gradient.T), strict=True)
    )
    return layer._replace(mean=_MOMENTUM * layer.mean + (1 - _MOMENTUM) * gradient, grams=grams)


def _direction(gradient: jax.Array, layer: Layer, step: jax.Array) -> tuple[jax.Array, Layer]:
    bases, variance = layer.bases, layer.variance
    variance = _MEMORY * variance + (1 - _MEMORY) * jnp.square(_turned(gradient, bases))
    mean = _turned(layer.mean, bases) / (1 - _MOMENTUM ** (step + 1))
    direction = mean / (jnp.sqrt(variance / (1 - _MEMORY ** (step + 1))) + 1e-8)
    direction *= gradient.any()  # A layer that the loss no longer reaches stays as it is.
    back = jax.tree.map(jnp.transpose, bases)
    return _turned(direction, back), layer._replace(variance=variance)


def _refreshed(layer: Layer) -> tuple[Sides, jax.Array]:
    """New bases, and the variance shared out among their axes."""

    def eigenvectors(gram: jax.Array) -> jax.Array:
        # The shift changes no eigenvector, and keeps the solver away from denormal numbers.
        shift = 1e-6 * jnp.trace(gram) / len(gram) * jnp.eye(len(gram))
        return jnp.linalg.eigh(gram + shift).eigenvectors

    bases = jax.tree.map(eigenvectors, layer.grams)
    shares = jax.tree.map(lambda old, new: jnp.square(old.T @ new), layer.bases, bases)
    return bases, _turned(layer.variance, shares)


def _turned(matrix: jax.Array, bases: Sides) -> jax.Array:
    left, right = bases
    matrix = matrix if left is None else left.T @ matrix
    return matrix if right is None else matrix @ right


def _members(leaves: dict[Path, jax.Array]) -> dict[str, list[Path]]:
    """The arrays that make up each matrix: a kernel above its bias, or any other alone."""
    groups: dict[str, list[Path]] = {}
    for path, leaf in sorted(leaves.items(), reverse=True):
        kernel = (*path[:-1], "kernel")
        fits = kernel in leaves and leaves[kernel].shape[-1:] == leaf.shape
        groups.setdefault("/".join(kernel if fits and path[-1] == "bias" else path), []).append(
            path
        )
    return groups


def _rows(leaf: jax.Array) -> jax.Array:
    return leaf.reshape(-1, leaf.shape[-1] if leaf.ndim else 1)


def _matrices(tree: Any) -> dict[str, jax.Array]:
    leaves = traverse_util.flatten_dict(tree)
    groups = _members(leaves).items()
    return {name: jnp.concatenate([_rows(leaves[p]) for p in paths]) for name, paths in groups}


def _like(tree: Any, matrices: dict[str, jax.Array]) -> Any:
    """Undoes `_matrices`."""
    leaves, found = traverse_util.flatten_dict(tree), {}
    for name, (first, *bias) in _members(leaves).items():
        found[first] = matrices[name][: len(_rows(leaves[first]))].reshape(leaves[first].shape)
        found |= {path: matrices[name][-1] for path in bias}
    return traverse_util.unflatten_dict(found)
