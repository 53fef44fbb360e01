"""Times an ordinary Flax model in bbjax's training loop, beside its step under a plain `jax.jit`.

python -m benchmarks.plain_flax --output=results/plain_flax.json
"""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import bbjax
from bbjax.files import to_json, write_text
from bbjax.nn.machine import hardware, versions
from benchmarks.timing import spread

_BATCH, _STEPS, _ROUNDS = 8, 40, 15


class Convolutions(bbjax.Model):
    """Three `nn.Conv` layers that predict a frame from the two before it."""

    @nn.compact
    def loss(self, clips: jax.Array, lesson: Any = None) -> jax.Array:
        x = jnp.concatenate([clips[:, 0], clips[:, 1]], axis=-1)
        x = nn.gelu(nn.Conv(16, (5, 5))(x))
        x = nn.gelu(nn.Conv(16, (3, 3))(x))
        return jnp.square(nn.Conv(1, (1, 1))(x) - clips[:, 2]).mean()


def plain_step() -> Any:
    """Returns a function that makes some updates, and gives the seconds for one."""
    clips = jnp.asarray(bbjax.simulate(_BATCH, 3).frames)
    model, optimizer = Convolutions(clips.shape[2:]), optax.adam(0.001)
    params = model.init(jax.random.key(0), clips, method="loss")
    carry = params, optimizer.init(params)

    @jax.jit
    def step(carry: Any, clips: jax.Array) -> Any:
        gradient = jax.grad(lambda p: model.apply(p, clips, method="loss"))(carry[0])
        changes, state = optimizer.update(gradient, carry[1])
        return optax.apply_updates(carry[0], changes), state

    def timed() -> float:
        nonlocal carry
        start = time.perf_counter()
        for _ in range(_STEPS):
            carry = step(carry, clips)
        jax.block_until_ready(carry)
        return (time.perf_counter() - start) / _STEPS

    return timed


def in_turns() -> list[tuple[float, float]]:
    """The plain step takes a turn at every log, so that both meet the same machine."""
    timed, rounds = plain_step(), []

    def take_a_turn(row: dict[str, Any]) -> None:
        rounds.append((3 * _BATCH / row["frames_per_second"], timed()))
        if len(rounds) > _ROUNDS:
            raise StopIteration

    train = {"batch_size": _BATCH, "context": 2, "horizon": 1, "log_every": _STEPS}
    train |= {"steps": 10**4, "checkpoint_every": 10**4}
    config = bbjax.base_config(Convolutions, data={"source": "simulate"}, train=train)
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(StopIteration):
        bbjax.train(config, folder, overrides={"data.train_videos": 500}, callback=take_a_turn)
    return rounds[1:]  # The first one compiles.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="also write the JSON here")
    output, rounds = parser.parse_args().output, in_turns()
    results = {
        "hardware": hardware(),
        "versions": versions(),
        "bbjax_seconds": spread([ours for ours, _ in rounds]),
        "plain_seconds": spread([plain for _, plain in rounds]),
        "ratio": spread([ours / plain for ours, plain in rounds]),
    }
    print(to_json(results))
    if output:
        write_text(output, to_json(results) + "\n")


if __name__ == "__main__":
    main()
