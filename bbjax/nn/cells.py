"""The paper's LSTM cell, dense or convolutional, and stacks of it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from bbjax.nn.convolution import Conv
from bbjax.nn.kernels.compiler import GRAPH
from bbjax.nn.kernels.deferred import dense_product
from bbjax.nn.kernels.spectral import Packing, suits_packing
from bbjax.nn.kernels.tiled import Tiling
from bbjax.nn.products import Dense, uniform_within
from bbjax.nn.rollout import Layout, PackedCell, deferring

CellState = tuple[jax.Array, jax.Array]
StackState = tuple[CellState, ...]
Linear = Callable[[Sequence[jax.Array]], jax.Array]

# For i, f, o and g. From half-shut gates, a layer whose `h` is the frame learns to paint a flat one
# with its gates alone, and the layers below then get no gradient.
_OPEN_BIASES = (3.0, 0.0, 4.0, -1.0)


def _open_gates(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
    return jnp.repeat(jnp.array(_OPEN_BIASES, dtype), shape[0] // 4)


def _lifted(init: Any, lift: float) -> Any:
    def lifted(key: jax.Array, shape: Any, dtype: Any = jnp.float32) -> jax.Array:
        lifts = jnp.repeat(jnp.array([lift, 0, lift, 0], dtype), shape[0] // 4)
        return lifts + init(key, shape, dtype)  # type: ignore[no-any-return]

    return lifted


def lstm_update(
    gates: jax.Array, c: jax.Array, forget_bias: float = 0.0, axis: int = -1
) -> CellState:
    """The next `(h, c)`, from the four gates' logits side by side."""
    i, f, o, g = jnp.split(gates.astype(c.dtype), 4, axis)
    c = nn.sigmoid(f + forget_bias) * c + nn.sigmoid(i) * jnp.tanh(g)
    return nn.sigmoid(o) * jnp.tanh(c), c


class LSTMCell(nn.Module):
    """An LSTM cell with no peepholes and no forget bias, initialised as in PyTorch.

        i, f, o, g = W [x, h] + b
        c' = sigmoid(f) c + sigmoid(i) tanh(g)
        h' = sigmoid(o) tanh(c')

    Attributes:
        kernel: The side of the convolution `W`, or None for a dense `W`.
        open_gates: Start `b` with the input and output gates open, on a dark frame.
        lift: Otherwise, what is added to those two gates' random biases.
    """

    kernel: int | None
    open_gates: bool = False
    lift: float = 0.0

    @nn.compact
    def __call__(
        self, state: CellState, x: jax.Array, packed: Linear | None = None, axis: int = -1
    ) -> tuple[CellState, jax.Array]:
        """`packed` is `W` and `b` for packed frames, which have their channels on `axis`."""
        h, c = state
        if packed:
            # Computing the gates again is quicker than storing them, and halves the memory.
            update = jax.checkpoint(functools.partial(lstm_update, axis=axis), prevent_cse=False)
            h, c = update(packed([x, h]), c)
            return (h, c), h
        joined, width = jnp.concatenate([x, h], axis=-1), h.shape[-1]
        fan_in = width if self.kernel is None else self.kernel**2 * joined.shape[-1]
        init = uniform_within(fan_in**-0.5)
        bias_init: Any = _open_gates if self.open_gates else _lifted(init, self.lift)
        if self.kernel is None:
            gates = Dense(4 * width, init, bias_init, name="gates")(joined)
        else:
            gates = Conv(4 * width, self.kernel, init, bias_init, name="gates")(joined)
        h, c = lstm_update(gates, c)
        return (h, c), h


class Stack(PackedCell):
    """Cells on top of each other, which together are a cell again.

    Attributes:
        widths: Each layer's channels or units.
        kernels: Each layer's kernel size; empty for dense cells.
        readout: Whether the output is a linear map of all layers' `h`, or just the last `h`.
        open_gates: Whether the last layer's gates start open.
        lift: If so, how far the other layers' input and output gates start open.
        implementation: As in `Model.implementations`; by default, what suits the device.
    """

    widths: tuple[int, ...]
    kernels: tuple[int, ...]
    readout: bool = False
    open_gates: bool = False
    lift: float = 0.0
    implementation: str = ""

    @nn.compact
    def __call__(
        self, state: StackState, x: jax.Array, packed: Sequence[Linear] = (), axis: int = -1
    ) -> tuple[StackState, jax.Array]:
        y, layers = x, []
        for index, layer in enumerate(state):
            kernel = self.kernels[index] if self.kernels else None
            is_open = self.open_gates and index == len(state) - 1
            cell = LSTMCell(kernel, is_open, self.lift * self.open_gates, name=f"layer_{index}")
            layer, y = cell(layer, y, packed[index] if packed else None, axis)
            layers.append(layer)
        if self.readout:
            states, dense = [h for h, _ in layers], Dense(x.shape[-1], name="readout")
            y = packed[-1](states) if packed else dense(jnp.concatenate(states, axis=-1))
            y = y.astype(x.dtype)
        return tuple(layers), y

    @nn.nowrap
    def zero_state(self, x: jax.Array) -> StackState:
        """The state before the first input, which is shaped like `x`."""
        zeros = [jnp.zeros((*x.shape[:-1], width), x.dtype) for width in self.widths]
        return tuple((zero, zero) for zero in zeros)

    @nn.nowrap
    def layout(self, frame: jax.Array) -> Layout:
        """Narrow layers run on packed frames, and dense ones defer their weights' gradient."""
        narrow = suits_packing(self.widths, self.kernels, frame.shape)
        if self.implementation.startswith("plain") or (self.kernels and not narrow):
            return Layout()
        params, widths = self.variables["params"], (frame.shape[-1], *self.widths)
        layers = [
            (params[f"layer_{n}"]["gates"], widths[n : n + 2], 4) for n in range(len(self.widths))
        ]
        layers += [(params["readout"], self.widths, 1)] if self.readout else []
        if not self.kernels:
            return deferring([dense_product(**own) for own, *_ in layers], frame.shape[:-1])
        usual = "spectral" if jax.default_backend() == "cpu" else "tiled"
        if (self.implementation or usual) == "spectral":
            packing = Packing(*frame.shape[:3])
            spectral = [packing.layer(**weights) for weights, _, _ in layers]
            return Layout(packing.pack, packing.unpack, lambda _: (spectral, 1))
        tiling, unroll = Tiling(*frame.shape[1:3]), self.implementation.endswith(GRAPH)
        maps = [tiling.layer(**own, widths=parts, gates=gates) for own, parts, gates in layers]
        layout = deferring(maps, jax.eval_shape(tiling.pack, frame).shape[:-1])
        return layout._replace(pack=tiling.pack, unpack=tiling.unpack, unroll=unroll)
