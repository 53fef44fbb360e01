"""The paper's LSTM cell, dense or convolutional, and stacks of it."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from bbjax.models.convolution import Conv

CellState = tuple[jax.Array, jax.Array]
StackState = tuple[CellState, ...]


def _uniform_within(bound: float) -> nn.initializers.Initializer:
    def init(key: jax.Array, shape: Any, dtype: Any = jnp.float32, *_: Any) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return init  # type: ignore[return-value]


def lstm_update(gates: jax.Array, c: jax.Array, forget_bias: float = 0.0) -> CellState:
    """The next `(h, c)`, from the four gates' logits side by side."""
    i, f, o, g = jnp.split(gates, 4, axis=-1)
    c = nn.sigmoid(f + forget_bias) * c + nn.sigmoid(i) * jnp.tanh(g)
    return nn.sigmoid(o) * jnp.tanh(c), c


class LSTMCell(nn.Module):
    """An LSTM cell with no peepholes and no forget bias, initialised as in PyTorch.

        i, f, o, g = W [x, h] + b
        c' = sigmoid(f) c + sigmoid(i) tanh(g)
        h' = sigmoid(o) tanh(c')

    Attributes:
        kernel: The side of the convolution `W`, or None for a dense `W`.
    """

    kernel: int | None

    @nn.compact
    def __call__(self, state: CellState, x: jax.Array) -> tuple[CellState, jax.Array]:
        h, c = state
        joined, width = jnp.concatenate([x, h], axis=-1), h.shape[-1]
        if self.kernel is None:
            init = _uniform_within(width**-0.5)
            gates = nn.Dense(4 * width, kernel_init=init, bias_init=init, name="gates")(joined)
        else:
            init = _uniform_within((self.kernel**2 * joined.shape[-1]) ** -0.5)
            gates = Conv(4 * width, self.kernel, init, init, name="gates")(joined)
        h, c = lstm_update(gates, c)
        return (h, c), h


class Stack(nn.Module):
    """Cells on top of each other, which together are a cell again.

    Attributes:
        widths: Each layer's channels or units.
        kernels: Each layer's kernel size; empty for dense cells.
        readout: Whether the output is a linear map of all layers' `h`, or just the last `h`.
    """

    widths: tuple[int, ...]
    kernels: tuple[int, ...]
    readout: bool = False

    @nn.compact
    def __call__(self, state: StackState, x: jax.Array) -> tuple[StackState, jax.Array]:
        y, layers = x, []
        for index, layer in enumerate(state):
            kernel = self.kernels[index] if self.kernels else None
            layer, y = LSTMCell(kernel, name=f"layer_{index}")(layer, y)
            layers.append(layer)
        if self.readout:
            y = nn.Dense(x.shape[-1], name="readout")(jnp.concatenate([h for h, _ in layers], -1))
        return tuple(layers), y

    @nn.nowrap
    def zero_state(self, x: jax.Array) -> StackState:
        """The state before the first input, which is shaped like `x`."""
        zeros = [jnp.zeros((*x.shape[:-1], width), x.dtype) for width in self.widths]
        return tuple((zero, zero) for zero in zeros)


def read_frames(stack: nn.Module, frames: jax.Array) -> Any:
    """Runs a bound cell from its `zero_state` through `[N, T, ...]`; returns the last state."""
    scan = nn.scan(
        lambda cell, state, x: (cell(state, x)[0], None),
        variable_broadcast="params",
        split_rngs={"params": False},
        in_axes=1,
    )
    first = jnp.zeros((len(frames), *frames.shape[2:]), frames.dtype)  # T may be 0.
    return scan(stack, stack.zero_state(first), frames)[0]
