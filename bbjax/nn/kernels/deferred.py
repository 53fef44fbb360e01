"""A recurrent layer whose weights get their gradient once, after the recurrence.

Autodiff would compute that gradient at every step and add it to a running sum, which reads and
writes all the weights each time. Here a step only hands back its input and its output's gradient,
and one large product over all steps does the rest.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bbjax.nn.products import operands

Slot = tuple[jax.Array, jax.Array]


class Product(NamedTuple):
    """`linear(join(inputs), kernel) + bias`, for a batch along the first axis."""

    join: Callable[[Sequence[jax.Array]], jax.Array]
    linear: Callable[[jax.Array, jax.Array], jax.Array]
    kernel: jax.Array
    bias: jax.Array | None = None

    def __call__(self, inputs: Sequence[jax.Array], slot: Slot | None = None) -> jax.Array:
        """With one step's row of `slots`, the kernel gets its gradient through that."""
        x, kernel = operands(self.join(inputs), self.kernel)
        if slot is None:
            y = self.linear(x, kernel)
        else:
            y = _step(self.linear, x, jax.lax.stop_gradient(kernel), slot)
        return y if self.bias is None else y + self.bias[None]

    def slots(self, steps: int, places: tuple[int, ...]) -> Slot:
        """Zeros `[steps, *places, channels]` for inputs and outputs. Only their gradient counts."""
        return _slots(self.linear, (steps, *places), *operands(self.kernel))


def dense_product(kernel: jax.Array, bias: jax.Array) -> Product:
    return Product(functools.partial(jnp.concatenate, axis=-1), jnp.matmul, kernel, bias)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _step(linear: Any, x: jax.Array, kernel: jax.Array, slot: Slot) -> jax.Array:
    return linear(x, kernel)  # type: ignore[no-any-return]


def _step_backward(linear: Any, saved: Slot, dy: jax.Array) -> Any:
    x, kernel = saved
    (dx,) = jax.vjp(lambda x: linear(x, kernel), x)[1](dy)
    return dx, None, (x, dy)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _slots(linear: Any, shape: tuple[int, ...], kernel: jax.Array) -> Slot:
    inputs, outputs = (jnp.zeros((*shape, width), kernel.dtype) for width in kernel.shape[-2:])
    return inputs, outputs


def _slots_backward(linear: Any, shape: tuple[int, ...], kernel: jax.Array, steps: Slot) -> Any:
    x, dy = (jax.lax.collapse(array, 0, 2) for array in steps)
    return jax.vjp(lambda kernel: linear(x, kernel), kernel)[1](dy)


_step.defvjp(lambda linear, x, kernel, _: (linear(x, kernel), (x, kernel)), _step_backward)
_slots.defvjp(
    lambda linear, shape, kernel: (_slots(linear, shape, kernel), kernel), _slots_backward
)
