"""One scene in a rollout: how it starts from a perceived video, moves on, and is rendered."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bbjax.projects.objects.slots import dynamics, energy
from bbjax.projects.objects.slots.background import Backdrop
from bbjax.projects.objects.slots.dynamics import Motion, World
from bbjax.projects.objects.slots.filtering import filter_tracks
from bbjax.projects.objects.slots.fixtures import Clearance, map_clearance
from bbjax.projects.objects.slots.learning import guess_depth
from bbjax.projects.objects.slots.networks import Weights
from bbjax.projects.objects.slots.sprites import Layers, Layout, Sprites, render
from bbjax.projects.objects.slots.tracking import Scene
from bbjax.projects.objects.slots.tracks import extract_tracks, shift_pose
from bbjax.projects.objects.slots.traits import Traits, describe

_ENERGY_FRAMES = 5  # The energy to hold is the median of so many frames at the context's end.


class State(NamedTuple):
    """All that a rollout carries for one scene of K slots. Lengths are in perceived pixels.

    Attributes:
        motion: Of the centroids.
        present: `[K]` booleans.
        energy: The value that regulation holds.
        depth: `[K]`. Larger is nearer.
        centroid: `[K, 2]`: where each centroid is on its sprite.
        traits: What the dynamics knows of the sprites.
        sprites: The objects' appearance.
        backdrop: The still layer, at the frames' own size.
        clearance: The distance to the nearest fixture, as a map.
    """

    motion: Motion
    present: jax.Array
    energy: jax.Array
    depth: jax.Array
    centroid: jax.Array
    traits: Traits
    sprites: Sprites
    backdrop: Backdrop
    clearance: jax.Array


class Laws(NamedTuple):
    """What was learnt about motion.

    Attributes:
        weights: Those of the `dynamics`, the `filter`, the `energy` and the `depth`.
        limits: The range of `dynamics.summarise` in training.
        conserves: Whether rollouts are regulated.
        frame: The perceived height and width.
        neighbours: How many of the nearest others each object feels.
    """

    weights: Weights
    limits: jax.Array
    conserves: jax.Array
    frame: tuple[int, ...]
    neighbours: int

    def build_world(self, traits: Traits, together: jax.Array, clearance: Clearance) -> World:
        """Returns the world of P objects, of which `[P, P]` booleans say who can meet whom."""
        count = len(together)
        meets = together & ~np.eye(count, dtype=bool)
        centre = jnp.array([self.frame[::-1]]) / 2
        exact = jnp.zeros((count, 3)), jnp.zeros((count, 1)), dynamics.HARD_GATE
        return World(traits, meets, clearance, self.limits, centre, *exact, self.neighbours)

    def start(self, scene: Scene, inputs: jax.Array) -> State:
        """Returns the state at a scene's last frame, given the `[T, I]` inputs of its frames."""
        tracks = extract_tracks(scene)
        centroid, traits = describe(scene.sprites)
        present = scene.layouts.present[-1]
        clearance = map_clearance(scene.backdrop.front)
        world = self._build_scene(traits, present, clearance)
        step = functools.partial(dynamics.step, self.weights["dynamics"], world)
        inputs = jnp.repeat(inputs[:, None], len(present), 1)
        motion, steps = filter_tracks(self.weights["filter"], step, tracks, inputs)
        # Objects that have not overlapped yet are ordered as their like were in training.
        depth = scene.layouts.depth[-1] + 2 * guess_depth(self.weights["depth"], traits)[:, 0]
        appearance = centroid, traits, scene.sprites, scene.backdrop, clearance
        state = State(motion, present, jnp.zeros(()), depth, *appearance)
        state = self.reset_energy(state)
        if len(steps.events) < _ENERGY_FRAMES:
            return state
        recent = jax.tree.map(lambda x: x[-_ENERGY_FRAMES:], steps.filtered)
        energies = jax.vmap(lambda m: self.reset_energy(state._replace(motion=m)).energy)(recent)
        return state._replace(energy=jnp.median(energies))

    def advance(self, state: State, inputs: jax.Array) -> State:
        """Moves a scene on by one frame, given that frame's `[I]` inputs."""
        present = state.present
        world = self._build_scene(state.traits, present, state.clearance)
        inputs = jnp.repeat(inputs[None], len(present), 0)
        motion, _ = dynamics.step(self.weights["dynamics"], world, state.motion, inputs)
        # Where nothing turns, nothing teaches the networks to stop a spin that noise has begun.
        upright = Motion(
            motion.pose.at[:, 2].set(state.motion.pose[:, 2]), motion.velocity.at[:, 2].set(0)
        )
        turns = dynamics.saw_turning(self.limits)
        motion = jax.tree.map(functools.partial(jnp.where, turns), motion, upright)
        kinetic, potential = self._sum_energy(state._replace(motion=motion))
        excess = self.conserves * (kinetic + potential - state.energy)
        motion = energy.regulate(motion, kinetic, excess)
        # An absent object waits where it is, in case an edit brings it back.
        motion = jax.tree.map(functools.partial(jnp.where, present[:, None]), motion, state.motion)
        return state._replace(motion=motion)

    def reset_energy(self, state: State) -> State:
        """Makes the energy that a scene now has the one to hold."""
        kinetic, potential = self._sum_energy(state)
        return state._replace(energy=kinetic + potential)

    def _build_scene(self, traits: Traits, present: jax.Array, clearance: jax.Array) -> World:
        """Returns the world of one scene's slots."""
        only_scene = Clearance(clearance[None], jnp.zeros(len(present), int))
        return self.build_world(traits, present[:, None] & present[None], only_scene)

    def _sum_energy(self, state: State) -> tuple[jax.Array, jax.Array]:
        kinetic, potential = energy.measure_energy(
            self.weights["energy"], state.motion, state.traits
        )
        return (kinetic * state.present).sum(), (potential * state.present).sum()


def render_state(state: State, zoom: int) -> Layers:
    """Renders a scene at `zoom` times the size at which it was perceived."""
    pose = shift_pose(state.motion.pose, -state.centroid)
    return render(state.sprites, Layout(pose, state.depth, state.present), state.backdrop, zoom)
