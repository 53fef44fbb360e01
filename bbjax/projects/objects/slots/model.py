"""The slot model: it perceives objects, learns their dynamics from tracks, and renders them."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from bbjax.errors import require
from bbjax.models.base import Carry, Lesson, Loss, Model, Objects
from bbjax.projects.objects.slots import background, dynamics, energy, learning, scaling
from bbjax.projects.objects.slots.encoding import decode_clips, encode_stretch
from bbjax.projects.objects.slots.filtering import init_filter
from bbjax.projects.objects.slots.fixtures import Clearance
from bbjax.projects.objects.slots.networks import Weights, init_dense
from bbjax.projects.objects.slots.perception import init_perception, perception_loss
from bbjax.projects.objects.slots.rollout import Laws, State, render_state
from bbjax.projects.objects.slots.tracking import Scene, perceive

_STAGES = ("perception", "dynamics")
_LONGEST_STRETCH = 32  # Frames that are perceived together.
_DISCOVERY_FRAMES = 4  # Of a training clip, from which its backdrop is estimated.
_MOST_SLOTS = 64
_CHEAPEST_SLOTS = 4  # Fewer slots make tracking no quicker.
_MOST_UNEXPLAINED = 0.15
_SIDE_LOSS_WEIGHT = 0.001


class Slots(Model):
    """Finds the objects in the context, moves them by learnt dynamics, and renders them.

    Attributes:
        slots: The most objects that it can follow.
        width: Hidden units of each network of the dynamics.
        zoom: Frames are shrunk by this factor to be perceived. 0 aims at 64 pixels a side.
        learns: `perception`, from frames; or `dynamics`, from the tracks that perception finds.
        training_objects: How many objects one update of the dynamics learns from.
        tracking_budget: Frames that are tracked to learn the dynamics, times slots, in thousands.
    """

    slots: int = 8
    width: int = 48
    zoom: int = 0
    learns: str = "dynamics"
    training_objects: int = 96
    tracking_budget: int = 400

    min_context = 2
    takes_inputs = True
    shortens_horizon = True
    follows_regimes = False
    has_many_small_kernels = True

    def __post_init__(self) -> None:
        require(1 <= self.slots <= _MOST_SLOTS, f"model.slots must be from 1 to {_MOST_SLOTS}")
        require(self.width >= 2, "model.width must be at least 2")
        require(self.learns in _STAGES, f"model.learns must be one of {', '.join(_STAGES)}")
        require(self.training_objects >= self.slots, "model.training_objects is under model.slots")
        require(self.tracking_budget >= 1, "model.tracking_budget must be at least 1")
        require(
            0 <= self.zoom <= min(self.frame_shape[:2]) // 4,
            "model.zoom must be 0, or leave at least 4 pixels a side",
        )
        super().__post_init__()

    def setup(self) -> None:
        shape = self._perceived_shape
        self.perception = self.param("perception", init_perception, shape[0])
        self.motion = self.param("motion", self._init_motion)
        self.scenery = self.variable(
            "statistics", "scenery", lambda: background.init_scenery(shape)._asdict()
        )
        self.limits = self.variable("statistics", "limits", dynamics.init_limits)
        self.conservation = self.variable(
            "statistics", "conservation", lambda: energy.init_conservation()._asdict()
        )

    # Training.

    @property
    def trains_on_encoding(self) -> bool:
        return self.learns == "dynamics"

    @property
    def frozen_params(self) -> tuple[str, ...]:
        return ("perception",) if self.learns == "dynamics" else ("motion",)

    @property
    def most_encoded_frames(self) -> int:
        area = math.prod(self._perceived_shape[1:]) / scaling.USUAL_SIDE**2
        cost = max(self.slots * area, _CHEAPEST_SLOTS)
        return int(1000 * self.tracking_budget / cost)

    def loss(self, clips: jax.Array, lesson: Lesson) -> Loss:
        if self.is_initializing():  # `setup` has made every variable.
            return jnp.zeros(())
        if self.learns == "perception":
            return self._perception_loss(clips, lesson.key)
        return self._dynamics_loss(clips, lesson)

    def encode(self, videos: jax.Array) -> jax.Array:
        """Tracks the videos, a stretch of frames at a time."""
        count, frames = videos.shape[:2]
        stretches = -(-frames // _LONGEST_STRETCH)
        length = -(-frames // stretches)
        videos = videos[:, jnp.arange(stretches * length).clip(max=frames - 1)]
        numbers = jnp.tile(jnp.arange(stretches), count)

        def track(each: tuple[jax.Array, jax.Array]) -> jax.Array:
            video = self._shrink(each[0])
            return encode_stretch(self._perceive(video), video, each[1])

        codes = jax.lax.map(track, (videos.reshape(-1, length, *self.frame_shape), numbers))
        return codes.reshape(count, stretches * length, -1)[:, :frames]

    @nn.nowrap
    def diagnose(self, scalars: dict[str, float]) -> str:
        """Says so if the tracked videos are not objects in front of a still background."""
        if "unexplained" not in scalars:
            return ""
        if scalars["objects"] < 0.5:
            problem = "it finds no object in most of them"
        elif scalars["unexplained"] > _MOST_UNEXPLAINED:
            problem = f"its slots miss {scalars['unexplained']:.0%} of what stands out in them"
        else:
            return ""
        return f"The slot model cannot explain these frames: {problem}.{self.advice}"

    @property
    def advice(self) -> str:
        return (
            f" It needs at most {self.slots} (model.slots) rigid objects in front of a still "
            "background; for other videos, try --config=flow."
        )

    # Prediction.

    def read(self, context: jax.Array, key: jax.Array, inputs: jax.Array | None = None) -> Carry:
        laws = self._laws()

        def start(each: tuple[jax.Array, jax.Array]) -> State:
            video, given = each
            scene = self._perceive(self._shrink(video))
            frames = video.transpose(0, 3, 1, 2)
            backdrop = scaling.enlarge_backdrop(scene.backdrop, frames, self._zoom)
            return laws.start(scene, given)._replace(backdrop=backdrop)

        given = self._flatten_inputs(inputs, *context.shape[:2])
        return jax.lax.map(start, (context[:, -_LONGEST_STRETCH:], given[:, -_LONGEST_STRETCH:]))

    def advance(
        self, carry: Carry, steps: int, inputs: jax.Array | None = None
    ) -> tuple[Carry, jax.Array]:
        laws = self._laws()

        def one_frame(state: State, given: jax.Array) -> tuple[State, jax.Array]:
            state = jax.vmap(laws.advance)(state, given)
            # One scene at a time, since the layers of many would not fit a CPU's cache.
            pictures = jax.lax.map(lambda scene: render_state(scene, self._zoom).picture, state)
            return state, pictures.clip(0, 1).transpose(0, 2, 3, 1)

        given = self._flatten_inputs(inputs, len(carry.present), steps)
        carry, frames = jax.lax.scan(one_frame, carry, given.swapaxes(0, 1))
        return carry, frames.swapaxes(0, 1)

    def objects(self, carry: Carry) -> Objects:
        def find_masks(state: State) -> jax.Array:
            layers = render_state(state, self._zoom)
            return (layers.alpha * layers.clear)[jnp.argsort(layers.order)]

        return Objects(
            position=self._zoom * carry.motion.pose[..., :2],
            velocity=self._zoom * carry.motion.velocity[..., :2] * carry.present[..., None],
            present=carry.present,
            mask=jax.lax.map(find_masks, carry),
        )

    def edit(
        self,
        carry: Carry,
        position: jax.Array | None = None,
        velocity: jax.Array | None = None,
        present: jax.Array | None = None,
    ) -> Carry:
        def replace(old: jax.Array, new: jax.Array | None) -> jax.Array:
            return old if new is None else jnp.asarray(old).at[..., :2].set(new / self._zoom)

        motion = carry.motion
        motion = dynamics.Motion(replace(motion.pose, position), replace(motion.velocity, velocity))
        present = carry.present if present is None else jnp.asarray(present, bool)
        # A slot that never held an object has no appearance, and stays empty.
        has_sprite = carry.sprites.planes[:, :, 0].max((2, 3)) > 0
        carry = carry._replace(motion=motion, present=present & (has_sprite | carry.present))
        return jax.vmap(self._laws().reset_energy)(carry)

    def inspect(self, context: jax.Array) -> dict[str, jax.Array]:
        state = self.read(context, jax.random.key(0))
        picture = jax.lax.map(lambda scene: render_state(scene, self._zoom).picture, state)
        planes = {
            "masks": self.objects(state).mask,
            "background": state.backdrop.colour,
            "unexplained": jnp.abs(context[:, -1].transpose(0, 3, 1, 2) - picture),
        }
        return {name: plane.transpose(0, 2, 3, 1) for name, plane in planes.items()}

    @property
    def fixed_rules(self) -> tuple[str, ...]:
        return ("rigid objects in front of a still background", "the regulation of a learnt energy")

    # The parts.

    @property
    def _zoom(self) -> int:
        return self.zoom or scaling.choose_zoom(*self.frame_shape[:2])

    @property
    def _perceived_shape(self) -> tuple[int, ...]:
        """`(C, H, W)`."""
        return self.frame_shape[-1], *(-(-side // self._zoom) for side in self.frame_shape[:2])

    @nn.nowrap
    def _init_motion(self, key: jax.Array) -> Weights:
        keys = jax.random.split(key, 3)
        channels = self.frame_shape[-1]
        return {
            "dynamics": dynamics.init_dynamics(keys[0], channels, self.num_inputs, self.width),
            "filter": init_filter(keys[1]),
            "energy": energy.init_energy(channels),
            "depth": init_dense(keys[2], 1 + channels, 1, 0.0),
        }

    @nn.nowrap
    def _shrink(self, video: jax.Array) -> jax.Array:
        """Turns `[T, H, W, C]` into `[T, C, H, W]` at the perceived size."""
        return scaling.shrink(video.transpose(0, 3, 1, 2), self._zoom)

    @nn.nowrap
    def _perceive(self, video: jax.Array) -> Scene:
        """Perception is an optimisation that runs until it settles, and has no gradient."""
        scenery = background.Scenery(**self.scenery.value)
        return perceive(*jax.lax.stop_gradient((self.perception, scenery, video)), self.slots)

    @nn.nowrap
    def _laws(self) -> Laws:
        # Actions add energy and take it away, so a model that is given any is never regulated.
        conserves = energy.Conservation(**self.conservation.value).holds & (self.num_inputs == 0)
        neighbours = min(self.slots, 2 + self.slots // 6)
        frame = self._perceived_shape[1:]
        return Laws(self.motion, self.limits.value, conserves, frame, neighbours)

    @nn.nowrap
    def _flatten_inputs(self, inputs: jax.Array | None, count: int, frames: int) -> jax.Array:
        """Returns `[N, T, I]`. Of a map, the dynamics gets the mean."""
        if inputs is None:
            return jnp.zeros((count, frames, self.num_inputs))
        return inputs.mean((2, 3))

    def _perception_loss(self, clips: jax.Array, key: jax.Array) -> Loss:
        stride = -(-clips.shape[1] // _DISCOVERY_FRAMES)
        videos = jax.vmap(self._shrink)(clips[:, ::stride])
        scenery = background.Scenery(**self.scenery.value)
        loss, scenery, found = perception_loss(self.perception, scenery, videos, self.slots, key)
        self.scenery.value = scenery._asdict()
        return loss, {"objects": found}

    def _dynamics_loss(self, codes: jax.Array, lesson: Lesson) -> Loss:
        count, frames = codes.shape[:2]
        require(frames >= 3, "the slot model needs train.context + train.horizon of at least 3")
        clips = decode_clips(codes, self.slots, self._perceived_shape)
        inputs = self._flatten_inputs(lesson.inputs, count, frames)
        batch = learning.gather_objects(clips.tracks, inputs, clips.unbroken, self.training_objects)

        traits = jax.tree.map(lambda x: x[0], batch.tracks.traits)
        clearance = Clearance(clips.clearance, batch.clip)
        world = self._laws().build_world(traits, batch.together, clearance)
        loss = learning.motion_loss(self.motion, batch, world, lesson.context, lesson.key)
        conservation = energy.Conservation(**self.conservation.value)
        energy_loss, conservation = energy.fit_energy(
            self.motion["energy"], conservation, batch.tracks, batch.together
        )
        side_loss = energy_loss + learning.depth_loss(self.motion["depth"], batch.tracks)

        self.conservation.value = conservation._asdict()
        self.limits.value = learning.update_limits(self.limits.value, batch.tracks)
        return loss + _SIDE_LOSS_WEIGHT * side_loss, {
            "objects": clips.tracks.seen.sum(2).mean(),
            "unexplained": clips.unexplained.clip(max=1).mean(),
            "conserves_energy": conservation.holds,
        }
