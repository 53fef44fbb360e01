"""`steady`: a small U-Net over the last few frames. docs/steady.md says why it holds."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.scipy.special import entr

from bbjax.errors import require
from bbjax.models.base import Carry, Lesson, Model
from bbjax.models.convolution import Conv
from bbjax.models.patches import fold, unfold
from bbjax.models.rollout import rollout

_SMALL = nn.initializers.variance_scaling(0.1, "fan_in", "normal")
_FRAME = (-3, -2, -1)
_MOTION_MEMORY = 20  # Frames; long enough to average over single bounces.
_LOSS_FLOOR = 2e-5  # Keeps the slope of a root finite on a perfect frame.


class Window(NamedTuple):
    """The state between frames.

    Attributes:
        earlier: The frames before the newest, oldest first, in patches.
        usual_motion: The mean squared change between context frames; None in training.
        recent_motion: The same, as a running mean over the predicted frames.
    """

    earlier: tuple[jax.Array, ...]
    usual_motion: jax.Array | None = None
    recent_motion: jax.Array | None = None


def _normalised(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6)


def _gated(x: jax.Array) -> jax.Array:
    gate, value = jnp.split(x, 2, axis=-1)
    return nn.silu(gate) * value


class Block(nn.Module):
    """A residual, gated 3 x 3 convolution."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        mixed = _gated(Conv(width, 3, name="mix")(_normalised(x)))
        return x + nn.Dense(width, kernel_init=_SMALL, name="out")(mixed)


class Cell(nn.Module):
    """Takes the newest frame, in patches, and gives the next one's logits."""

    width: int
    coarse_width: int
    coarse_blocks: int
    head: int
    governor: float

    @nn.compact
    def __call__(self, window: Window, frame: jax.Array) -> tuple[Window, jax.Array]:
        frames = (*window.earlier, frame)
        changes = [new - old for old, new in zip(frames, frames[1:], strict=False)]
        _, usual, recent = window
        if usual is not None and recent is not None:
            # Regression loses a little speed at every uncertain event. Showing the network
            # slightly larger changes while motion is below the context's gives it back.
            recent += (jnp.square(changes[-1]).mean(_FRAME, keepdims=True) - recent) / _MOTION_MEMORY
            gain = 1 + self.governor * (usual - recent) / (usual + recent + 1e-12)
            changes = [gain * change for change in changes]
        return Window(frames[1:], usual, recent), self._network(frame, changes)

    @nn.nowrap
    def _network(self, frame: jax.Array, changes: list[jax.Array]) -> jax.Array:
        x = nn.Dense(self.width, name="stem")(2 * jnp.concatenate([frame, *changes], -1))
        x = Block(name="fine_in")(x)
        if self.coarse_blocks:
            coarse = nn.Dense(self.coarse_width, name="down")(fold(x, 2))
            for index in range(self.coarse_blocks):
                coarse = Block(name=f"coarse_{index}")(coarse)
            coarse = nn.Dense(4 * self.width, kernel_init=_SMALL, name="up")(coarse)
            x += unfold(coarse, 2, x.shape[1:])
        x = Block(name="fine_out")(x)
        detail = nn.Dense(2 * self.head, name="head")(jnp.concatenate([_normalised(x), frame], -1))
        features = jnp.concatenate([_gated(detail), x], -1)
        return 2 * nn.Dense(frame.shape[-1], kernel_init=_SMALL, name="logits")(features) + 7 * frame - 4


class Steady(Model):
    """Predicts each frame from the last few. It has no memory beyond them but the amount of motion.

    Attributes:
        window: How many frames it sees.
        patch: The side of the squares of pixels that are folded into channels.
        width: Channels at the resolution of patches; even.
        coarse_width: Channels at half that resolution; even.
        coarse_blocks: Blocks at half that resolution.
        head: Hidden units of the last layer, which also sees the newest frame.
        loss_power: Each frame's loss is raised to this. Below 1, frames that no one could
            predict stop drowning out the rest.
        noise: The largest deviation of the noise added to the context in training.
        governor: How firmly a free run is held to its context's amount of motion; 0 for videos
            whose motion should die down or build up.
    """

    window: int = 3
    patch: int = 6
    width: int = 32
    coarse_width: int = 64
    coarse_blocks: int = 4
    head: int = 48
    loss_power: float = 0.5
    noise: float = 0.01
    governor: float = 0.2

    def __post_init__(self) -> None:
        widths = (self.width, self.coarse_width)
        require(self.window >= 2, "model.window must be at least 2")
        require(min(self.patch, self.head) >= 1, "model.patch and model.head must be positive")
        require(
            all(width > 0 and width % 2 == 0 for width in widths),
            "model.width and model.coarse_width must be even and positive",
        )
        require(self.loss_power > 0, "model.loss_power must be positive")
        require(
            min(self.coarse_blocks, self.noise, self.governor) >= 0,
            "model.coarse_blocks, model.noise and model.governor must not be negative",
        )
        super().__post_init__()

    @property
    def min_context(self) -> int:
        return self.window

    def setup(self) -> None:
        self.cell = Cell(self.width, self.coarse_width, self.coarse_blocks, self.head, self.governor)

    def loss(self, clips: jax.Array, lesson: Lesson) -> jax.Array:
        x, last = fold(clips, self.patch), lesson.context - 1
        seen = self._noisy(x[:, last + 1 - self.window : last + 1], lesson.key)
        inputs = jnp.concatenate([seen[:, -1:], x[:, last + 1 : -1]], axis=1)
        carry = Window(jnp.unstack(seen[:, :-1], axis=1)), seen[:, -1]
        _, logits = rollout(
            self.cell, carry, inputs.shape[1], inputs, lesson.own_input[last:], nn.sigmoid
        )
        # Less the truth's own entropy, a perfect frame costs zero, as taking a root needs.
        truth = x[:, last + 1 :]
        excess = optax.sigmoid_binary_cross_entropy(logits, truth) - entr(truth) - entr(1 - truth)
        by_frame = (900 * (nn.relu(excess.mean(_FRAME)) + _LOSS_FLOOR)) ** self.loss_power
        return jnp.average(by_frame.mean(0), weights=lesson.weight[last:])

    def read(self, context: jax.Array, key: jax.Array) -> Carry:
        x = fold(context, self.patch)
        motion = jnp.square(jnp.diff(x, axis=1)).mean(_FRAME, keepdims=True).mean(1)
        return Window(jnp.unstack(x[:, -self.window : -1], axis=1), motion, motion), x[:, -1]

    def advance(self, carry: Carry, steps: int) -> tuple[Carry, jax.Array]:
        carry, logits = rollout(self.cell, carry, steps, feed_back=nn.sigmoid)
        return carry, unfold(nn.sigmoid(logits), self.patch, self.frame_shape)

    def _noisy(self, frames: jax.Array, key: jax.Array) -> jax.Array:
        level_key, noise_key = jax.random.split(key)
        level = self.noise * jax.random.uniform(level_key, (len(frames), 1, 1, 1, 1))
        # Random bytes cost a fraction of normal numbers; 74 is their standard deviation.
        return frames + level * (jax.random.bits(noise_key, frames.shape, jnp.uint8) - 127.5) / 74
