"""What the paper's models share: their settings, and how frames become a cell's inputs."""

import math

import jax

from bbjax.errors import require
from bbjax.machine import cores
from bbjax.models.base import Model
from bbjax.models.cells import Stack, read_frames, suits_spectral
from bbjax.models.patches import fold, unfold

_CACHED_PIXELS = 60 * 60  # A layer's arrays for more than these fall out of a core's cache.


class Recurrent(Model):
    """A model made of LSTM stacks that see frames scaled to [-1, 1].

    Attributes:
        channels: Each layer's channels, or units if dense. Without a read-out the last layer is
            the predicted frame: give it 1 channel (it gets one for each colour and each pixel of a
            patch) or, if dense, one unit for each value in a frame.
        kernels: Each layer's odd kernel size; empty for dense cells.
        readout: Predict by Shi's linear read-out of all layers' `h`. The paper has none.
        patch: Fold squares of this side into channels. The paper does not.
    """

    channels: tuple[int, ...] = (10, 10, 10, 1)
    kernels: tuple[int, ...] = (7, 5, 3, 3)
    readout: bool = False
    patch: int = 1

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
        super().__post_init__()

    @property
    def averages_clips(self) -> bool:
        return True

    @property
    def cpu_pass_clips(self) -> int:
        height, width = (-(-side // self.patch) for side in self.frame_shape[:2])
        shape = (height, width, self.frame_shape[2] * self.patch**2)
        spectral = suits_spectral(self.channels, self.kernels, shape)
        return max(1, cores() * _CACHED_PIXELS // (height * width)) if spectral else 0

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
        return Stack(widths, kernels, self.readout)

    def layer_states(self, stack: Stack, context: jax.Array) -> dict[str, jax.Array]:
        """Each convolutional layer's `h`, once a stack has read the context."""
        state = read_frames(stack, self.to_inputs(context)) if self.kernels else ()
        return {f"layer {number}": h for number, (h, _) in enumerate(state, 1)}

    def to_inputs(self, videos: jax.Array) -> jax.Array:
        inputs = fold(videos, self.patch) if self.kernels else videos.reshape(*videos.shape[:2], -1)
        return 2 * inputs - 1

    def to_videos(self, outputs: jax.Array) -> jax.Array:
        videos = (outputs + 1) / 2
        if self.kernels:
            return unfold(videos, self.patch, self.frame_shape)
        return videos.reshape(*videos.shape[:2], *self.frame_shape)
