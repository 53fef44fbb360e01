"""The network inside `steady`: a two-level U-Net on patches."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from bbjax.nn.convolution import convolve
from bbjax.nn.patches import fold, unfold
from bbjax.nn.symmetry import Layout, features, folded, joined, tied

Layer = Callable[[jax.Array], jax.Array]
Network = Callable[..., list[jax.Array]]


def normalised(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6)


def gated(x: jax.Array) -> jax.Array:
    gate, value = jnp.split(x, 2, axis=-1)
    return nn.silu(gate) * value


class Weights(nn.Module):
    """Holds a convolution's weights, and returns the convolution."""

    symmetric: bool

    @nn.compact
    def __call__(self, inputs: Layout, outputs: Layout, size: int, variance: float) -> Layer:
        rows, width = folded(inputs, size), outputs.shape[1]

        def tie(matrix: jax.Array, rows: Layout) -> jax.Array:
            return tied(matrix, rows, outputs) if self.symmetric else matrix

        def init(key: jax.Array) -> jax.Array:
            # Tied from the start, so the stored weights serve a model that is not symmetric too.
            matrix = tie(jax.random.normal(key, (rows.shape[1], width)), rows)
            return matrix * jnp.sqrt(variance / len(matrix)) / matrix.std()

        kernel = tie(self.param("kernel", init), rows).reshape(size, size, -1, width)
        bias = tie(self.param("bias", nn.initializers.zeros, (1, width)), 0 * rows[:, :1])
        return lambda x: convolve(x, kernel) + bias[None, None]


class UNet(nn.Module):
    """Calling it gives a function, so that a rollout ties the weights once, not at every frame.

    Attributes:
        conditions: Channels of a further input, which scales what each coarse block reads.
    """

    width: int
    fine_blocks: int
    coarse_width: int
    coarse_blocks: int
    head: int
    symmetric: bool
    conditions: int = 0

    @nn.compact
    def __call__(self, patch: Layout, window: int) -> Network:
        """Returns `[newest frame, *changes] -> [*three stages, next frame's logits]`.

        That function also takes the `condition`.
        """
        fine, coarse = features(self.width), features(self.coarse_width)
        stem = self._layer("stem", joined(*[patch] * window), fine)
        fine_in = self._blocks("fine_in", fine, self.fine_blocks)
        down = self._layer("down", folded(fine, 2), coarse)
        middle = self._blocks("coarse", coarse, self.coarse_blocks, self.conditions)
        up = self._layer("up", coarse, folded(fine, 2), variance=0.1)
        fine_out = self._blocks("fine_out", fine, self.fine_blocks)
        head = self._layer("head", joined(fine, patch), features(2 * self.head))
        logits = self._layer("logits", joined(features(self.head), fine), patch, variance=0.1)

        def network(inputs: list[jax.Array], condition: Any = None) -> list[jax.Array]:
            frame = inputs[0]
            early = fine_in(stem(2 * jnp.concatenate(inputs, -1)))
            deep = middle(down(fold(early, 2)), condition)
            x = fine_out(early + unfold(up(deep), 2, early.shape[1:]))
            detail = gated(head(jnp.concatenate([normalised(x), frame], -1)))
            # The last term makes an untrained network roughly repeat the newest frame.
            return [early, deep, x, 2 * logits(jnp.concatenate([detail, x], -1)) + (7 * frame - 4)]

        return network

    @nn.nowrap
    def _layer(
        self, name: str, inputs: Layout, outputs: Layout, size: int = 1, variance: float = 1.0
    ) -> Layer:
        return Weights(self.symmetric, name=name)(inputs, outputs, size, variance)

    @nn.nowrap
    def _blocks(
        self, name: str, layout: Layout, count: int, conditions: int = 0
    ) -> Callable[..., jax.Array]:
        """Residual, gated 3 x 3 convolutions."""
        half = features(layout.shape[1] // 2)
        blocks = [
            (
                self._layer(f"{name}_{index}_mix", layout, layout, size=3),
                self._layer(f"{name}_{index}_out", half, layout, variance=0.1),
            )
            for index in range(count)
        ]
        scales = [
            self._layer(f"{name}_{index}_scale", features(conditions), layout, variance=1e-4)
            for index in range(count if conditions else 0)
        ]

        def apply(x: jax.Array, condition: Any = None) -> jax.Array:
            for index, (mix, out) in enumerate(blocks):
                scale = 1 + scales[index](condition) if condition is not None else 1
                x += out(gated(mix(scale * normalised(x))))
            return x

        return apply
