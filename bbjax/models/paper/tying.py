"""Weights with which a ConvLSTM stack treats a mirrored or turned video as it does the original.

Four of a hidden layer's ten channels are the components of two vectors, such as a velocity: a
reflection swaps them or changes a sign. The other six stay as they are.
`tanh` is odd, so `g`, `c` and `h` can carry a sign; the three sigmoid gates cannot.

Such weights are ordinary weights of the same stack, so only training has to know of this.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

# What reflecting the rows, the columns and the diagonal does to a vector.
_VECTOR = np.array([[[-1, 0], [0, 1]], [[1, 0], [0, -1]], [[0, 1], [1, 0]]])


def _reflections(channels: int, hidden: bool) -> list[np.ndarray]:
    """Three signed permutations. A frame's channels hold no vector."""
    vectors = (channels + 2) // 5 if hidden else 0
    return [block_diag(*[turn] * vectors, np.eye(channels - 2 * vectors)) for turn in _VECTOR]


def tied_stack(params: dict[str, Any]) -> dict[str, Any]:
    """The mean of a stack's weights over D4, the eight rotations and reflections."""
    tied, below = {}, None
    for index in range(len(params)):
        gates = params[f"layer_{index}"]["gates"]
        kernel, bias, width = gates["kernel"], gates["bias"], len(gates["bias"]) // 4
        own = _reflections(width, hidden=index < len(params) - 1)
        below = below or _reflections(kernel.shape[2] - width, hidden=False)
        for axis, (x, h) in enumerate(zip(below, own, strict=True)):
            inputs, outputs = block_diag(x, h), block_diag(*[abs(h)] * 3, h)
            mirrored = jnp.flip(kernel, axis) if axis < 2 else kernel.swapaxes(0, 1)
            image = jnp.einsum("ji,yxio,op->yxjp", inputs, mirrored, outputs, precision="highest")
            kernel = (kernel + image) / 2
            bias = (bias + jnp.matmul(bias, outputs, precision="highest")) / 2
        tied[f"layer_{index}"], below = {"gates": {"kernel": kernel, "bias": bias}}, own
    return tied
