"""`predrnn`: PredRNN (Wang et al., 2017), a ConvLSTM with a second memory that zigzags."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from bbjax.errors import require
from bbjax.models.base import Carry, Lesson, Model
from bbjax.nn import losses
from bbjax.nn.convolution import convolve
from bbjax.nn.patches import depth_to_space, space_to_depth
from bbjax.nn.rollout import read_frames, rollout

State = tuple[tuple[tuple[jax.Array, jax.Array], ...], jax.Array]  # Each layer's h and c, and M.

_AS_IN_PYTORCH = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class Filter(nn.Module):
    """A convolution with no bias."""

    features: int
    size: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        return convolve(x, self.param("kernel", _AS_IN_PYTORCH, shape))


def _remembered(memory: jax.Array, gates: jax.Array) -> jax.Array:
    i, f, g = jnp.split(gates, 3, axis=-1)
    return nn.sigmoid(f + 1) * memory + nn.sigmoid(i) * jnp.tanh(g)


class SpatiotemporalCell(nn.Module):
    """`c` goes on to this layer's next frame, and `M` to the next layer.

    i, f, g = W x + W h                 c' = sigmoid(f + 1) c + sigmoid(i) tanh(g)
    i, f, g = W x + W M                 M' = sigmoid(f + 1) M + sigmoid(i) tanh(g)
    o = W x + W h + W [c', M']          h' = sigmoid(o) tanh(W_1x1 [c', M'])
    """

    kernel: int

    @nn.compact
    def __call__(
        self, x: jax.Array, h: jax.Array, c: jax.Array, m: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        width = h.shape[-1]
        of_x = Filter(7 * width, self.kernel, name="input")(x)
        of_h = Filter(4 * width, self.kernel, name="hidden")(h)
        of_m = Filter(3 * width, self.kernel, name="memory")(m)
        c = _remembered(c, of_x[..., : 3 * width] + of_h[..., : 3 * width])
        m = _remembered(m, of_x[..., 3 * width : -width] + of_m)
        both = jnp.concatenate([c, m], axis=-1)
        o = of_x[..., -width:] + of_h[..., -width:] + Filter(width, self.kernel, name="gate")(both)
        return nn.sigmoid(o) * jnp.tanh(Filter(width, 1, name="output")(both)), c, m


class Zigzag(nn.Module):
    """The layers. `M` goes up through them, and from the top to the first at the next frame."""

    layers: int
    width: int
    kernel: int

    @nn.compact
    def __call__(self, state: State, frame: jax.Array) -> tuple[State, jax.Array]:
        (layers, m), x, updated = state, frame, []
        for index, (h, c) in enumerate(layers):
            x, c, m = SpatiotemporalCell(self.kernel, name=f"layer_{index}")(x, h, c, m)
            updated.append((x, c))
        return (tuple(updated), m), Filter(frame.shape[-1], 1, name="readout")(x)

    @nn.nowrap
    def zero_state(self, frame: jax.Array) -> State:
        zero = jnp.zeros((*frame.shape[:-1], self.width))
        return ((zero, zero),) * self.layers, zero


class PredRNN(Model):
    """Its loss is the squared error of every next frame, the context's too.

    Attributes:
        patch: The side of the squares of pixels that become channels.
        blocks: How many layers it has.
        width: Each layer's channels.
        kernel: The odd side of its convolutions.
    """

    patch: int = 4
    blocks: int = 4
    width: int = 128
    kernel: int = 5

    takes_missing = True
    convolutional = True
    averages_clips = True

    def __post_init__(self) -> None:
        for name in ("patch", "blocks", "width", "kernel"):
            require(getattr(self, name) > 0, f"model.{name} must be positive")
        require(self.kernel % 2, f"model.kernel must be odd, not {self.kernel}")
        super().__post_init__()

    def setup(self) -> None:
        self.stack = Zigzag(self.blocks, self.width, self.kernel)

    def loss(self, clips: jax.Array, lesson: Lesson) -> jax.Array:
        x = self._patches(clips[:, :-1])
        carry = self.stack.zero_state(x[:, 0]), x[:, 0]
        _, outputs = rollout(self.stack, carry, x.shape[1], x, lesson.own_input, remat=lesson.remat)
        miss = losses.miss(depth_to_space(outputs, self.patch, self.frame_shape), clips[:, 1:])
        return losses.weighted_mean(losses.squared_error(miss), lesson.weight)

    def read(self, context: jax.Array, key: jax.Array) -> Carry:
        x = self._patches(context)
        return read_frames(self.stack, x[:, :-1]), x[:, -1]

    def advance(self, carry: Carry, steps: int) -> tuple[Carry, jax.Array]:
        carry, outputs = rollout(self.stack, carry, steps)
        return carry, depth_to_space(outputs, self.patch, self.frame_shape)

    def inspect(self, context: jax.Array) -> dict[str, jax.Array]:
        layers, _ = read_frames(self.stack, self._patches(context))
        return {f"layer {number}": h for number, (h, _) in enumerate(layers, 1)}

    def _patches(self, videos: jax.Array) -> jax.Array:
        """A missing pixel is black."""
        return space_to_depth(jnp.nan_to_num(videos), self.patch)
