"""What the paper's models share: their settings, and how frames become a cell's inputs."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from bbjax.errors import require
from bbjax.models.base import Model
from bbjax.models.paper.tying import tied_stack
from bbjax.nn import losses
from bbjax.nn.cells import Stack
from bbjax.nn.kernels.spectral import suits_packing
from bbjax.nn.machine import cores
from bbjax.nn.patches import depth_to_space, space_to_depth
from bbjax.nn.rollout import read_frames

_CACHED_PIXELS = 60 * 60  # A layer's arrays for more than these fall out of a core's cache.


class Recurrent(Model):
    """A model made of LSTM stacks that see frames scaled to [-1, 1].

    Attributes:
        channels: Each layer's channels, or units if dense. Without a read-out the last layer is
            the predicted frame: give it 1 channel (it gets one for each colour and each pixel of a
            patch) or, if dense, one unit for each value in a frame.
        kernels: Each layer's odd kernel size; empty for dense cells.
        readout: Predict by Shi's linear read-out of all layers' `h`. The paper has none.
        patch: Space-to-depth: squares of this side become channels. The paper does not.
        open_gates: Start with the gates open in the layer that is the frame. The authors' start
            has them half shut, and often ends on a grey plateau.
        gate_lift: With open gates, what the other layers' input and output biases start higher by,
            so that a frame reaches the last layer from the first update.
        absolute: The share of the loss that is an absolute error; the rest is squared.
        transport: The weight of a sliced Wasserstein loss, which keeps an uncertain object whole.
        loss_power: Each frame's loss is raised to this. Below 1, frames that no one could
            predict stop drowning out the rest.
    """

    channels: tuple[int, ...] = (10, 10, 10, 1)
    kernels: tuple[int, ...] = (7, 5, 3, 3)
    readout: bool = False
    patch: int = 1
    open_gates: bool = True
    gate_lift: float = 2.0
    absolute: float = 0.0
    transport: float = 0.0
    loss_power: float = 1.0

    averages_clips = True
    takes_missing = True

    def __post_init__(self) -> None:
        require(
            self.channels and min(*self.channels, self.patch) >= 1,
            "model.channels and model.patch must be positive",
        )
        require(
            len(self.kernels) in (0, len(self.channels)),
            f"model.kernels has {len(self.kernels)} layers but model.channels {len(self.channels)}",
        )
        require(
            all(kernel > 0 and kernel % 2 for kernel in self.kernels),
            f"model.kernels must be odd and positive, not {self.kernels}",
        )
        require(0 <= self.absolute <= 1, "model.absolute must be from 0 to 1")
        require(self.transport >= 0, "model.transport must not be negative")
        require(self.loss_power > 0, "model.loss_power must be positive")
        super().__post_init__()

    @property
    def convolutional(self) -> bool:
        return bool(self.kernels)

    @property
    def advice(self) -> str:
        tips = ["model.open_gates=True"] * (not self.open_gates) + ["model.readout=True"]
        return "" if self.readout else f" An LSTM may need {' or '.join(tips)}."

    @property
    def implementations(self) -> tuple[str, ...]:
        if not self.kernels:
            return "plain", "deferred", "deferred+graph"
        packed = "plain", "spectral", "tiled", "tiled+graph"
        return packed if self._packed_pixels else super().implementations

    @property
    def cpu_pass_clips(self) -> int:
        pixels = self._packed_pixels
        return max(1, cores() * _CACHED_PIXELS // pixels) if pixels else 0

    @property
    def _packed_pixels(self) -> int:
        """Of a frame in patches; 0 if its layers gain nothing by packing."""
        height, width = (-(-side // self.patch) for side in self.frame_shape[:2])
        shape = (height, width, self.frame_shape[2] * self.patch**2)
        return height * width * suits_packing(self.channels, self.kernels, shape)

    def predicting_stack(self, widths: tuple[int, ...], kernels: tuple[int, ...]) -> Stack:
        """A stack whose output is shaped like its input."""
        if not self.readout:
            needed = 1 if kernels else math.prod(self.frame_shape)
            require(
                widths[-1] == needed,
                f"the last layer is the predicted frame, so for frames of {self.frame_shape} "
                f"model.channels must end in {needed}, not {widths[-1]}; or set model.readout=True",
            )
            if kernels:
                widths = (*widths[:-1], self.frame_shape[-1] * self.patch**2)
        open_gates = self.open_gates and not self.readout
        return Stack(widths, kernels, self.readout, open_gates, self.gate_lift, self.implementation)

    def error(self, predicted: jax.Array, truth: jax.Array, weight: jax.Array) -> jax.Array:
        """The loss of a stack's outputs `[N, T, ...]`. By default it is the paper's."""
        difference = losses.miss(predicted, truth)
        by_frame = (1 - self.absolute) * losses.squared_error(difference)
        if self.absolute:
            by_frame += self.absolute * losses.absolute_error(difference)
        if self.transport:
            frames = 2 * losses.miss(self.to_videos(predicted), self.to_videos(truth))
            by_frame += self.transport * losses.transport_error(frames)
        return losses.weighted_mean(losses.rooted(by_frame, self.loss_power), weight)

    @nn.nowrap
    def tied(self, params: Any) -> Any:
        require(
            self.kernels and self.patch == 1 and not self.readout,
            "train.symmetric needs model.kernels, and neither model.patch nor model.readout",
        )
        return {name: tied_stack(stack) for name, stack in params.items()}

    def layer_states(self, stack: Stack, context: jax.Array) -> dict[str, jax.Array]:
        """Each convolutional layer's `h`, once a stack has read the context."""
        state = read_frames(stack, self.to_inputs(context)) if self.kernels else ()
        return {f"layer {number}": h for number, (h, _) in enumerate(state, 1)}

    def to_inputs(self, videos: jax.Array) -> jax.Array:
        """A missing pixel is mid grey."""
        return jnp.nan_to_num(self.to_targets(videos))

    def to_targets(self, videos: jax.Array) -> jax.Array:
        inputs = (
            space_to_depth(videos, self.patch)
            if self.kernels
            else videos.reshape(*videos.shape[:2], -1)
        )
        return 2 * inputs - 1

    def to_videos(self, outputs: jax.Array) -> jax.Array:
        videos = (outputs + 1) / 2
        if self.kernels:
            return depth_to_space(videos, self.patch, self.frame_shape)
        return videos.reshape(*videos.shape[:2], *self.frame_shape)
