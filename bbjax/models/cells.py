"""The paper's LSTM cell, dense or convolutional, and stacks of it."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from bbjax.models.convolution import Conv
from bbjax.models.products import Dense, product
from bbjax.models.rollout import Form, form_of
from bbjax.models.spectral import LARGEST_KERNEL, Packing

CellState = tuple[jax.Array, jax.Array]
StackState = tuple[CellState, ...]

# Past these, the spectral form's weights outweigh the frames that they multiply.
_SPECTRAL_MOST_CHANNELS = 32
_SPECTRAL_LEAST_SIDE = 16


def _uniform_within(bound: float) -> nn.initializers.Initializer:
    def init(key: jax.Array, shape: Any, dtype: Any = jnp.float32, *_: Any) -> jax.Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return init  # type: ignore[return-value]


def lstm_update(
    gates: jax.Array, c: jax.Array, forget_bias: float = 0.0, axis: int = -1
) -> CellState:
    """The next `(h, c)`, from the four gates' logits side by side."""
    i, f, o, g = jnp.split(gates, 4, axis)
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
            gates = Dense(4 * width, kernel_init=init, bias_init=init, name="gates")(joined)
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
            y = Dense(x.shape[-1], name="readout")(jnp.concatenate([h for h, _ in layers], -1))
        return tuple(layers), y

    @nn.nowrap
    def zero_state(self, x: jax.Array) -> StackState:
        """The state before the first input, which is shaped like `x`."""
        zeros = [jnp.zeros((*x.shape[:-1], width), x.dtype) for width in self.widths]
        return tuple((zero, zero) for zero in zeros)

    @nn.nowrap
    def fast_form(self, x: jax.Array) -> Form | None:
        """The same cell on packed frames, where that is quicker."""
        if jax.default_backend() != "cpu" or not suits_spectral(self.widths, self.kernels, x.shape):
            return None
        packing, params = Packing(*x.shape[:3]), self.variables["params"]
        gates = [params[f"layer_{index}"]["gates"] for index in range(len(self.widths))]
        convolutions = [packing.convolution(layer["kernel"]) for layer in gates]
        # Computing the gates again is quicker than storing them, and halves the memory.
        update = jax.checkpoint(functools.partial(lstm_update, axis=1), prevent_cse=False)

        def cell(state: StackState, y: jax.Array) -> tuple[StackState, jax.Array]:
            layers = []
            for (h, c), layer, convolve in zip(state, gates, convolutions, strict=True):
                logits = convolve(jnp.concatenate([y, h], 1)) + layer["bias"][None, :, None]
                y, c = update(logits, c)
                layers.append((y, c))
            if self.readout:
                joined, linear = jnp.concatenate([h for h, _ in layers], 1), params["readout"]
                kernel = jnp.broadcast_to(linear["kernel"].T, (len(y), *linear["kernel"].T.shape))
                y = product(kernel, joined) + linear["bias"][None, :, None]
            return tuple(layers), y

        return Form(cell, packing.pack, packing.unpack)


def suits_spectral(widths: tuple[int, ...], kernels: tuple[int, ...], shape: Any) -> bool:
    """Whether a CPU runs these layers on inputs `[..., H, W, C]` more quickly in packed form."""
    return (
        bool(kernels)
        and max(*widths, shape[-1]) <= _SPECTRAL_MOST_CHANNELS
        and max(kernels) <= LARGEST_KERNEL
        and min(shape[-3:-1]) >= _SPECTRAL_LEAST_SIDE
    )


def read_frames(stack: Any, frames: jax.Array, remat: bool = False) -> Any:
    """Runs a bound cell from its `zero_state` through `[N, T, ...]`; returns the last state."""
    first = jnp.zeros((len(frames), *frames.shape[2:]), frames.dtype)  # T may be 0.
    state = stack.zero_state(first)
    if not frames.shape[1]:
        return state
    form = form_of(stack, state, first)

    def step(state: Any, x: jax.Array) -> tuple[Any, None]:
        return form.cell(state, x)[0], None

    body = jax.checkpoint(step, prevent_cse=False) if remat else step
    state, _ = jax.lax.scan(body, jax.tree.map(form.pack, state), form.pack(frames).swapaxes(0, 1))
    return jax.tree.map(form.unpack, state)
