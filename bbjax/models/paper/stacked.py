"""The paper's LSTM and ConvLSTM: one stack that reads a frame and predicts the next."""

import jax

from bbjax.models.base import Carry, Lesson
from bbjax.models.paper.recurrent import Recurrent
from bbjax.nn.rollout import read_frames, rollout


class Stacked(Recurrent):
    """Learns from every transition of a clip, those within the context included."""

    def setup(self) -> None:
        self.stack = self.predicting_stack(self.channels, self.kernels)

    def loss(self, clips: jax.Array, lesson: Lesson) -> jax.Array:
        x = self.to_inputs(clips)
        carry = (self.stack.zero_state(x[:, 0]), x[:, 0])
        _, predicted = rollout(
            self.stack, carry, x.shape[1] - 1, x[:, :-1], lesson.own_input, remat=lesson.remat
        )
        return self.error(predicted, self.to_targets(clips[:, 1:]), lesson.weight)

    def read(self, context: jax.Array, key: jax.Array) -> Carry:
        x = self.to_inputs(context)
        return read_frames(self.stack, x[:, :-1]), x[:, -1]

    def advance(self, carry: Carry, steps: int) -> tuple[Carry, jax.Array]:
        carry, predicted = rollout(self.stack, carry, steps)
        return carry, self.to_videos(predicted)

    def inspect(self, context: jax.Array) -> dict[str, jax.Array]:
        return self.layer_states(self.stack, context)
