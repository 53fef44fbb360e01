"""The paper's sequence-to-sequence models, with one decoder or two."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from bbjax.errors import require
from bbjax.models.base import Carry, Lesson
from bbjax.models.paper.recurrent import Recurrent
from bbjax.nn.cells import Stack
from bbjax.nn.rollout import read_frames, rollout


class EncoderDecoder(Recurrent):
    """An encoder reads the context; a decoder starts from its state and the last frame.

    Attributes:
        reconstruct: Also train a second decoder to give the context back in reverse.
        bottleneck: Hand over only the encoder's top state, to decoders that mirror the encoder
            and end in a 1 x 1 cell. Otherwise every layer hands its state to its twin.
    """

    reconstruct: bool = False
    bottleneck: bool = False

    def setup(self) -> None:
        require(self.kernels or not self.bottleneck, "model.bottleneck needs model.kernels")
        layers = (self.channels, self.kernels)
        if self.bottleneck:
            layers = ((*self.channels[::-1], 1), (*self.kernels[::-1], 1))
        self.decoder = self.predicting_stack(*layers)
        if self.bottleneck:
            self.encoder = Stack(self.channels, self.kernels, implementation=self.implementation)
        else:
            start = self.decoder.open_gates, self.gate_lift, self.implementation
            self.encoder = Stack(self.decoder.widths, self.kernels, False, *start)
        if self.reconstruct:
            self.reconstructor = self.predicting_stack(*layers)

    def loss(self, clips: jax.Array, lesson: Lesson) -> jax.Array:
        x, last = self.to_targets(clips), lesson.context - 1
        context, future = x[:, : last + 1], x[:, last + 1 :]
        carry, own_input = (
            self._encode(jnp.nan_to_num(context), lesson.remat),
            lesson.own_input[last:],
        )
        decoder_loss = functools.partial(self._decoder_loss, carry=carry, remat=lesson.remat)
        loss = decoder_loss(self.decoder, future, own_input, lesson.weight[last:])
        if self.reconstruct:
            # The second decoder follows the first one's regime, whose last choice carries on.
            own_input = own_input[jnp.minimum(jnp.arange(last + 1), len(own_input) - 1)]
            past, weight = context[:, ::-1], jnp.ones(last + 1)
            loss += decoder_loss(self.reconstructor, past, own_input, weight)
        return loss

    def read(self, context: jax.Array, key: jax.Array) -> Carry:
        return self._encode(self.to_inputs(context))

    def advance(self, carry: Carry, steps: int) -> tuple[Carry, jax.Array]:
        carry, predicted = rollout(self.decoder, carry, steps)
        return carry, self.to_videos(predicted)

    def inspect(self, context: jax.Array) -> dict[str, jax.Array]:
        return self.layer_states(self.encoder, context)

    @nn.nowrap
    def tied(self, params: Any) -> Any:
        require(not self.bottleneck, "train.symmetric does not go with model.bottleneck")
        return super().tied(params)

    def _encode(self, context: jax.Array, remat: bool = False) -> Carry:
        state, last_frame = read_frames(self.encoder, context, remat), context[:, -1]
        if self.bottleneck:
            state = (state[-1], *self.decoder.zero_state(last_frame)[1:])
        return state, last_frame

    def _decoder_loss(
        self,
        decoder: Stack,
        targets: jax.Array,
        own_input: jax.Array,
        weight: jax.Array,
        carry: Carry,
        remat: bool,
    ) -> jax.Array:
        inputs = jnp.concatenate([carry[1][:, None], jnp.nan_to_num(targets[:, :-1])], axis=1)
        _, predicted = rollout(decoder, carry, targets.shape[1], inputs, own_input, remat=remat)
        return self.error(predicted, targets, weight)
