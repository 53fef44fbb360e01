"""The one loop that feeds a model its own predictions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.core import DenyList

from bbjax.nn.kernels.deferred import Product

Cell = Callable[[Any, jax.Array], tuple[Any, jax.Array]]
Step = Callable[[Cell, Any, Any], tuple[Any, Any]]

_MOST_UNROLLED = 40  # Compiling takes as many times as long.


class Layout(NamedTuple):
    """How a cell wants its arrays inside a scan.

    Attributes:
        pack: Moves an array into the layout.
        unpack: Moves it out again.
        arguments: What the cell then takes after its state and its input, given a row of `slots`.
        unroll: Whether to unroll a short scan over true frames, which then copies far less.
        slots: For so many steps, the arrays through which its weights get a deferred gradient.
    """

    pack: Callable[[jax.Array], jax.Array] = lambda array: array
    unpack: Callable[[jax.Array], jax.Array] = lambda array: array
    arguments: Callable[[Any], tuple[Any, ...]] = lambda slot: ()
    unroll: bool = False
    slots: Callable[[int], Any] = lambda steps: None


def deferring(maps: Sequence[Product], places: tuple[int, ...]) -> Layout:
    """Hands a cell these maps of `[*places, channels]`, and defers their weights' gradient."""

    def arguments(slots: Any) -> tuple[Any, ...]:
        pairs = zip(maps, slots or [None] * len(maps), strict=True)
        return ([functools.partial(product.__call__, slot=slot) for product, slot in pairs],)

    return Layout(arguments=arguments, slots=lambda steps: [m.slots(steps, places) for m in maps])


class PackedCell(nn.Module):
    """A cell that is quicker if a whole scan keeps its arrays in another layout."""

    def layout(self, frame: jax.Array) -> Layout:
        raise NotImplementedError


def rollout(
    cell: Cell,
    carry: tuple[Any, jax.Array],
    steps: int,
    truth: jax.Array | None = None,
    own_input: jax.Array | None = None,
    feed_back: Callable[[jax.Array], jax.Array] = lambda output: output,
    remat: bool = False,
) -> tuple[tuple[Any, jax.Array], jax.Array]:
    """Runs `cell: (state, frame) -> (state, output)` for some steps.

    Args:
        cell: A bound Flax module, a method of one, or a pure function.
        carry: The cell's state, and the last prediction `[N, ...]`.
        steps: How many frames to predict.
        truth: True inputs `[N, steps, ...]`. Without them the cell runs free.
        own_input: `[steps]` booleans, true where the last prediction replaces the true input.
        feed_back: Turns an output, such as logits, into the next input, value by value.
        remat: Keep only the carries for the gradient, and compute each step again for it.

    Returns:
        The carry from which to go on, and the outputs `[N, steps, ...]`.
    """
    layout = _prepared(cell, *carry)

    def step(cell: Any, carry: tuple[Any, jax.Array], given: Any) -> tuple[Any, jax.Array]:
        (state, frame), slot = carry, None
        if given is not None:
            true_frame, own, slot = given
            frame = true_frame if own is None else jnp.where(own, frame, true_frame)
        state, output = cell(state, frame, *layout.arguments(slot))
        return (state, feed_back(output)), output

    given = None
    if truth is not None:
        given = layout.pack(truth).swapaxes(0, 1), own_input, None if remat else layout.slots(steps)
    carry, outputs = _scan(
        step, cell, jax.tree.map(layout.pack, carry), given, steps, remat, layout.unroll
    )
    return jax.tree.map(layout.unpack, carry), layout.unpack(outputs.swapaxes(0, 1))


def read_frames(cell: Any, frames: jax.Array, remat: bool = False) -> Any:
    """Runs a bound cell from its `zero_state` through `[N, T, ...]`; returns the last state."""
    first = jnp.zeros((len(frames), *frames.shape[2:]), frames.dtype)  # T may be 0.
    state = cell.zero_state(first)
    if not frames.shape[1]:
        return state
    layout = _prepared(cell, state, first)

    def step(cell: Any, state: Any, given: Any) -> tuple[Any, None]:
        return cell(state, given[0], *layout.arguments(given[1]))[0], None

    steps = frames.shape[1]
    given = layout.pack(frames).swapaxes(0, 1), None if remat else layout.slots(steps)
    state, _ = _scan(
        step, cell, jax.tree.map(layout.pack, state), given, steps, remat, layout.unroll
    )
    return jax.tree.map(layout.unpack, state)


def _owner(cell: Cell) -> tuple[Any, str]:
    """The module that a cell is or belongs to, or None, and the name of the method to call."""
    if isinstance(cell, nn.Module):
        return cell, "__call__"
    module = getattr(cell, "__self__", None)
    return (module, cell.__name__) if isinstance(module, nn.Module) else (None, "")


def _prepared(cell: Cell, state: Any, frame: jax.Array) -> Layout:
    module = _owner(cell)[0]
    if module is not None and module.is_initializing():
        cell(state, frame)  # A scan can neither create running statistics nor pack absent weights.
        return Layout()
    return cell.layout(frame) if isinstance(cell, PackedCell) else Layout()


def _scan(
    step: Step, cell: Cell, carry: Any, given: Any, steps: int, remat: bool, unroll: bool
) -> Any:
    """`nn.scan` for a module that reads or learns, and `lax.scan` for one that only runs free."""
    module, method = _owner(cell)
    if module is not None and (given is not None or module.has_rng("dropout")):
        statistics = [
            n for n in module.variables if n != "params" and module.is_mutable_collection(n)
        ]

        def lifted(module: nn.Module, carry: Any, given: Any) -> Any:
            return step(getattr(module, method), carry, given)

        return nn.scan(
            nn.remat(lifted, prevent_cse=False) if remat else lifted,
            variable_broadcast=DenyList(statistics),
            variable_carry=statistics,
            split_rngs={"params": True, "dropout": True},
            length=steps,
            unroll=steps if unroll and not remat and steps <= _MOST_UNROLLED else 1,
            check_constancy_invariants=False,
        )(module, carry, given)

    keys = None
    if module is not None:
        if module.has_rng("params"):
            keys = jax.random.split(module.make_rng(), steps)
        module, variables = module.unbind()

    def pure(carry: Any, inputs: Any) -> Any:
        def applied(*arguments: Any) -> Any:
            return module.apply(variables, *arguments, method=method, rngs=inputs[1])

        return step(cell if module is None else applied, carry, inputs[0])

    body = jax.checkpoint(pure, prevent_cse=False) if remat else pure
    return jax.lax.scan(body, carry, (given, keys), length=steps)
