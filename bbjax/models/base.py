"""The contract between a model and the trainer, the evaluator and the report.

A model writes three methods: `loss` to learn, and `read` and `advance` to predict. All else here
is optional. Shapes use N videos, T frames, H rows, W columns and C channels.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import flax.struct
import jax
import numpy as np
from ml_collections import ConfigDict

from bbjax.errors import UserError

Carry = Any  # A model's state between two predicted frames: any pytree.
Variables = dict[str, Any]
Loss = jax.Array | tuple[jax.Array, dict[str, jax.Array]]


@flax.struct.dataclass
class Lesson:
    """What one update gives a loss, beside clips of T frames.

    Entry t of each mask is about the step from frame t to frame t + 1.

    Attributes:
        own_input: `[T - 1]` booleans: true where the input is the fed-back prediction, and false
            where it is the true frame (teacher forcing).
        weight: `[T - 1]` floats: how much each prediction counts in the loss.
        step: The number of updates made so far.
        key: Randomness for this update.
        context: How many frames come before the first that may be a fed-back prediction.
        remat: Whether to save memory by computing each frame again for the gradient.
        inputs: `[N, T, H, W, num_inputs]`: what the model is conditioned on, or None.
    """

    own_input: jax.Array
    weight: jax.Array
    step: jax.Array
    key: jax.Array
    context: int = flax.struct.field(pytree_node=False)
    remat: bool = flax.struct.field(pytree_node=False, default=False)
    inputs: jax.Array | None = None


class Objects(NamedTuple):
    """The K objects that a model holds for each of N scenes.

    Attributes:
        position: `[N, K, 2]`: (x, y) in pixels. The first pixel's centre is (0.5, 0.5).
        velocity: `[N, K, 2]`: (x, y) in pixels per frame.
        present: `[N, K]`: whether each slot holds an object.
        mask: `[N, K, H, W]`: the share of each pixel that each object covers.
    """

    position: jax.Array
    velocity: jax.Array
    present: jax.Array
    mask: jax.Array


class Model(nn.Module):
    """A video predictor. Videos are `[N, T, H, W, C]` floats in [0, 1].

    A subclass's fields, with their defaults, become the `model.*` config keys. The fields below
    are set by bbjax.

    Attributes:
        frame_shape: `(H, W, C)`, taken from the data.
        num_inputs: How many channels the model is given and does not predict, scaled as frames
            are. If there are any, `read` and `advance` get those of their frames as a third
            argument, `[N, T, H, W, num_inputs]`, where H and W are 1 if all are plain numbers.
        periodic_axes: Those of "y" and "x" along which the data wraps around.
        implementation: The one of `implementations` that was measured to be quickest, if any.
    """

    frame_shape: tuple[int, ...]
    num_inputs: int = dataclasses.field(default=0, kw_only=True)
    periodic_axes: tuple[str, ...] = dataclasses.field(default=(), kw_only=True)
    implementation: str = dataclasses.field(default="", kw_only=True)

    # The `model.name` of its config, for a class that cannot be found as `module:Class`.
    config_name: ClassVar[str] = ""
    # Whether scoring cuts its horizon to fit short trajectories, where it would refuse them.
    shortens_horizon: ClassVar[bool] = False
    # The `module:Class` of a `bbjax.training.tuning.Tuner`, which measures what is not learnt.
    tuner: ClassVar[str] = ""

    # What every model writes.

    def loss(self, clips: jax.Array, lesson: Lesson) -> Loss:
        """Computes the training loss.

        It must create every variable. It may keep running statistics in collections other than
        `params`.

        Args:
            clips: `[N, T, H, W, C]`, where T is `train.context + train.horizon`.
            lesson: The teacher-forcing masks and the randomness of this update.

        Returns:
            The scalar to minimise; or that, and a dict of further scalars to log.
        """
        raise NotImplementedError

    def read(self, context: jax.Array, key: jax.Array) -> Carry:
        """Reads the true frames from which a prediction starts.

        Args:
            context: `[N, T, H, W, C]`, with T at least `min_context`.
            key: Randomness. A model that samples keeps it in the carry.

        Returns:
            The carry for `advance`.
        """
        raise NotImplementedError

    def advance(self, carry: Carry, steps: int) -> tuple[Carry, jax.Array]:
        """Predicts the next frames. Two calls must give what one longer call would.

        The carry should keep its shapes, so that `lax.scan` can step the model.

        Args:
            carry: From `read`, or from an earlier `advance`.
            steps: How many frames to predict.

        Returns:
            The carry from which to go on, and the frames `[N, steps, H, W, C]`.
        """
        raise NotImplementedError

    # What data it takes.

    @property
    def min_context(self) -> int:
        """The fewest frames that `read` can take."""
        return 1

    @property
    def takes_missing(self) -> bool:
        """True if clips and contexts may hold NaN, which `loss` then leaves out."""
        return False

    @property
    def takes_inputs(self) -> bool:
        """True if `num_inputs` may be more than 0."""
        return False

    @property
    def convolutional(self) -> bool:
        """True if the same weights serve frames of any height and width."""
        return False

    # Ensembles, and looking inside.

    def read_member(self, context: jax.Array, key: jax.Array, *inputs: jax.Array) -> Carry:
        """Does `read` for one member of an ensemble. Write it if `read` leads to a best guess."""
        return self.read(context, key, *inputs)

    @property
    def shares_members(self) -> bool:
        """True if `read_member` samples all of a `Part`'s members from one copy of each context."""
        return False

    @property
    def fixed_rules(self) -> tuple[str, ...]:
        """What shapes its predictions and is not learnt, as noun phrases for the report."""
        return ()

    def inspect(self, context: jax.Array) -> dict[str, jax.Array]:
        """Returns hidden states for the report; by default, the maps in the carry.

        Args:
            context: `[N, T, H, W, C]`.

        Returns:
            Arrays `[N, h, w, channels]` by name, as they are after the context.
        """
        leaves = jax.tree.leaves(self.read(context, jax.random.key(0)))
        maps = [leaf for leaf in leaves if np.ndim(leaf) == 4]
        return {f"state {number}": state for number, state in enumerate(maps, 1)}

    def objects(self, carry: Carry) -> Objects:
        """Returns the objects in a carry, for a model that has objects."""
        raise UserError(f"{type(self).__name__} has no objects: train --config=objects")

    def edit(
        self,
        carry: Carry,
        position: jax.Array | None = None,
        velocity: jax.Array | None = None,
        present: jax.Array | None = None,
    ) -> Carry:
        """Changes the objects in a carry. What is left out stays as it is.

        Args:
            carry: From `read` or `advance`.
            position: `[N, K, 2]`, as in `Objects`.
            velocity: `[N, K, 2]`, as in `Objects`.
            present: `[N, K]`, as in `Objects`.

        Returns:
            A new carry.
        """
        raise UserError(f"{type(self).__name__} has no objects to edit: train --config=objects")

    # How it is trained.

    @classmethod
    def adjust_config(cls, config: ConfigDict, variant: str) -> None:
        """Changes, in place, the defaults that `base_config` gives to this kind of model."""

    @property
    def follows_regimes(self) -> bool:
        """False if `loss` ignores the lesson's masks; any regime but `forced` is then refused."""
        return True

    @property
    def frozen_params(self) -> tuple[str, ...]:
        """The top-level names in `params` that this stage of training leaves as they are."""
        return ()

    @property
    def trains_on_encoding(self) -> bool:
        """True if `loss` gets clips `[N, T, D]`, cut from what `encode` makes of the videos.

        `init_variables` still gives it frames, and it must create every variable then.
        """
        return False

    @property
    def most_encoded_frames(self) -> int:
        """About how many of the training videos' frames a stage encodes; 0 for all of them."""
        return 0

    def encode(self, videos: jax.Array) -> jax.Array:
        """Encodes videos `[N, T, H, W, C]` as `[N, T, D]`, if the model `trains_on_encoding`."""
        raise NotImplementedError

    @nn.nowrap
    def tied(self, params: Any) -> Any:
        """Returns the nearest weights that treat every direction alike, for `train.symmetric`."""
        raise UserError("train.symmetric is for the paper's convolutional models")

    @property
    def advice(self) -> str:
        """A sentence on what to try if a run learns nothing, with a space before it."""
        return ""

    @nn.nowrap
    def diagnose(self, scalars: dict[str, float]) -> str:
        """Returns a warning about what the loss logged at a checkpoint, or "" if all is well."""
        return ""

    # How it is made fast.

    @property
    def averages_clips(self) -> bool:
        """True if `loss` is a mean over clips, with no randomness and no running statistics.

        Each device then takes the gradient of its own clips, and they meet once in a step.
        """
        return False

    @property
    def batch_independent(self) -> bool:
        """True if a video's forecast is sure not to depend on the others in its batch.

        Windows of one video may then share a batch. Only the bundled models are trusted by default.
        """
        return type(self).__module__.startswith("bbjax.")

    @property
    def has_many_small_kernels(self) -> bool:
        """True if its programs are thousands of tiny operations, which are slow to compile."""
        return False

    @property
    def cpu_pass_clips(self) -> int:
        """If it `averages_clips`, how many at once fit a CPU's caches; 0 for any number."""
        return 0

    @property
    def implementations(self) -> tuple[str, ...]:
        """Ways to compute the same step, which a GPU times. The first is the reference."""
        return "plain", "plain+graph", "plain+concurrent+graph"
