"""Turns a video into sprites and their tracks."""

import functools
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from bbjax.projects.objects.slots import discovery, merging, seeding, wholeness
from bbjax.projects.objects.slots.background import Backdrop, Scenery, estimate_backdrop
from bbjax.projects.objects.slots.fitting import Alignment, align, refine
from bbjax.projects.objects.slots.networks import Weights
from bbjax.projects.objects.slots.searching import search
from bbjax.projects.objects.slots.sprites import POINTS, Layout, Sprites, render

T = TypeVar("T")

_FITTED_FRAMES = 4
_REFINEMENTS = 2
_MOST_SWEEPS = 4
_STANDS_OUT, _CLEARER = 0.12, 1.05  # A difference in colour; and a ratio of areas.
# A slot that never explains this much squared error, and this share of the most, is a mere patch.
_LEAST_GAIN, _LEAST_SHARE = 0.5, 0.02
_LEAST_STILL_SHARE = 0.3  # The same for one that stands still on a patterned background.
_PATTERNED, _STILL = 0.15, 0.5  # A backdrop's texture; and pixels that a slot moves in a video.


class Scene(NamedTuple):
    """A video, explained.

    Attributes:
        sprites: K of them.
        backdrop: The still layer.
        layouts: Where the sprites are in each of the T frames.
        seen: `[T, K]`: true where a frame fixes a sprite's position.
        whole: `[K]`: true for a slot that looks like a whole object, and not like a part of one.
    """

    sprites: Sprites
    backdrop: Backdrop
    layouts: Layout
    seen: jax.Array
    whole: jax.Array


class _Progress(NamedTuple):
    """A scene so far, the video in the next sweep's order, and if the last one joined parts."""

    scene: Scene
    video: jax.Array
    sweeps: jax.Array
    joined: jax.Array


# Jitted, so that its long trace is made once for all the programs that read such videos.
@functools.partial(jax.jit, static_argnames="slots")
def perceive(weights: Weights, scenery: Scenery, video: jax.Array, slots: int) -> Scene:
    """Finds the objects of a video and follows them.

    It finds objects in the first frame and follows them to the last. There it joins those that
    moved as one, looks for any that were hidden, outside or lost, and follows all of them back.
    It sweeps again as long as it finds parts to join.

    Args:
        weights: From `init_perception`.
        scenery: The statistics of the training frames.
        video: `[T, C, H, W]`.
        slots: K.

    Returns:
        The scene.
    """
    frames, channels = video.shape[:2]
    fitted = np.unique(np.linspace(0, frames - 1, _FITTED_FRAMES).round().astype(int))

    def sweep(progress: _Progress) -> _Progress:
        scene, in_order, sweeps, _ = progress
        scene = _follow(_add_objects(weights, scene, in_order), in_order)
        scene = _refine(scene, in_order, fitted, scene.seen)
        bodies = merging.find_bodies(scene.sprites, scene.layouts, scene.whole, scene.backdrop)
        joins = (bodies.sum(1) > 1).any() & (sweeps < _MOST_SWEEPS - 1)
        scene = jax.lax.cond(joins, _join_parts, lambda scene, _: scene, scene, bodies)
        return _Progress(_reverse(scene), in_order[::-1], sweeps + 1, joins)

    nowhere = jnp.zeros((frames, slots), bool)
    empty = Scene(
        Sprites(jnp.zeros((slots, 1 + channels, POINTS, POINTS)), jnp.ones(slots)),
        estimate_backdrop(weights["mobility"], scenery, video),
        Layout(jnp.zeros((frames, slots, 3)), jnp.zeros((frames, slots)), nowhere),
        seen=nowhere,
        whole=nowhere[0],
    )
    # The end at which more stands out has less that overlaps or is hidden, so it comes first.
    ends = video[np.array([0, -1])]
    first, last = (jnp.abs(ends - empty.backdrop.colour[None]).max(1) > _STANDS_OUT).sum((1, 2))
    backward = last > _CLEARER * first
    start = _Progress(
        empty, jnp.where(backward, video[::-1], video), jnp.array(0), jnp.array(False)
    )
    scene, _, sweeps, _ = jax.lax.while_loop(lambda p: (p.sweeps < 2) | p.joined, sweep, start)
    scene = jax.lax.cond((sweeps + backward) % 2, _reverse, lambda scene: scene, scene)
    planes = scene.sprites.planes
    blank = planes.at[:, 0].set(-10)
    planes = _choose(scene.layouts.present.any(0), planes, blank)
    return scene._replace(sprites=scene.sprites._replace(planes=planes))


def measure_unexplained(scene: Scene, video: jax.Array) -> jax.Array:
    """Returns the last picture's squared error, over that of the backdrop alone: 0 to about 1."""
    error = jnp.square(video[-1] - _draw_frame(scene, -1)).sum()
    return (error + 1e-3) / (jnp.square(video[-1] - scene.backdrop.colour).sum() + 1e-3)


def _draw_frame(scene: Scene, number: int) -> jax.Array:
    """Returns the scene's `[C, H, W]` picture of the frame of this number."""
    layout = jax.tree.map(lambda x: x[number], scene.layouts)
    return render(scene.sprites, layout, scene.backdrop).picture


def _add_objects(weights: Weights, scene: Scene, video: jax.Array) -> Scene:
    """Gives free slots to whatever the first frame has and its picture lacks, if that helps."""
    layout = jax.tree.map(lambda x: x[0], scene.layouts)
    slots = len(layout.present)
    known = scene.backdrop._replace(colour=_draw_frame(scene, 0))
    blobs, _ = discovery.discover(weights["discovery"], video[::-1], known, slots, patience=2)
    blobs = seeding.drop_duplicates(weights["discovery"], blobs, video[0])
    sprites = seeding.make_sprites(weights["discovery"], blobs, video[0], known)
    found = blobs.presence[:, 0] > 0
    free = ~layout.present
    # The n-th free slot takes the n-th blob that was found.
    rank = jnp.cumsum(free) - 1
    taken = jnp.argsort(~found, stable=True)[rank]
    blobs, sprites = jax.tree.map(lambda x: x[taken], (blobs, sprites))
    new = free & (rank < found.sum())
    pose = jnp.pad(blobs.position, ((0, 0), (0, 1)))
    layout = _choose(new, Layout(pose, jnp.zeros(slots), new), layout)
    sprites = _choose(new, sprites, scene.sprites)
    layout = align(sprites, layout, scene.backdrop, video[0]).layout
    layouts = jax.tree.map(lambda every, first: every.at[0].set(first), scene.layouts, layout)
    whole = jnp.where(new, wholeness.find_whole(weights, blobs), scene.whole)
    fuller = Scene(sprites, scene.backdrop, layouts, scene.seen & ~free[None], whole)
    fuller = _refine(fuller, video, np.array([0]), new[None])
    # A blob that starts at a slight misfit can push a right sprite out of its place.
    before, after = (jnp.square(video[0] - z).sum() for z in (known.colour, _draw_frame(fuller, 0)))
    return jax.lax.cond(after < before - _LEAST_GAIN, lambda: fuller, lambda: scene)


def _follow(scene: Scene, video: jax.Array) -> Scene:
    """Aligns the sprites with each frame, from where they were seen before or are heading."""

    def one_frame(carry: tuple, each: tuple) -> tuple[tuple, Alignment]:
        last, velocity = carry
        frame, earlier, seen_earlier = each
        expected = last.layout._replace(pose=last.layout.pose + velocity)
        expected = _choose(seen_earlier, earlier, expected)
        found = _locate(scene, expected, last.layout, frame)
        moved = found.layout.pose - last.layout.pose
        return (found, jnp.where((found.seen & last.seen)[:, None], moved, velocity)), found

    first = jax.tree.map(lambda x: x[0], scene.layouts)
    start = Alignment(first, jnp.zeros_like(first.present), first.depth), jnp.zeros_like(first.pose)
    _, found = jax.lax.scan(one_frame, start, (video, scene.layouts, scene.seen))
    gain = found.gain.max(0)
    still = jnp.ptp(found.layout.pose[..., :2], 0).max(-1) < _STILL
    doubtful = still & (scene.backdrop.texture > _PATTERNED)
    share = jnp.where(doubtful, _LEAST_STILL_SHARE, _LEAST_SHARE)
    real = (gain > jnp.maximum(_LEAST_GAIN, share * gain.max()))[None]
    layouts = found.layout._replace(present=found.layout.present & real)
    return scene._replace(layouts=layouts, seen=found.seen & real)


def _locate(scene: Scene, expected: Layout, last: Layout, frame: jax.Array) -> Alignment:
    """Aligns the sprites with a frame. It searches for any that do not fit, and aligns again."""

    def attempt(state: tuple) -> tuple:
        start, _, is_first, _ = state
        found = align(scene.sprites, start, scene.backdrop, frame)
        lost = start.present & ~found.seen
        layout = _choose(lost, start, found.layout)

        def look_around() -> tuple[jax.Array, jax.Array]:
            return search(scene.sprites, layout, lost, last.pose[:, :2], scene.backdrop, frame)

        nothing = layout.pose[:, :2], jnp.zeros_like(lost)
        places, moves = jax.lax.cond(is_first & lost.any(), look_around, lambda: nothing)
        pose = _choose(moves, layout.pose.at[:, :2].set(places), layout.pose)
        return layout._replace(pose=pose), found, False, moves.any()

    # A loop of at most two turns, so that `align` is compiled once.
    state = expected, Alignment(expected, expected.present, expected.depth), True, True
    found: Alignment = jax.lax.while_loop(lambda state: state[-1], attempt, state)[1]
    return found


def _reverse(scene: Scene) -> Scene:
    """Returns the scene of the video played backwards."""
    layouts, seen = jax.tree.map(lambda x: x[::-1], (scene.layouts, scene.seen))
    return scene._replace(layouts=layouts, seen=seen)


def _join_parts(scene: Scene, bodies: jax.Array) -> Scene:
    """Makes one sprite of each rigid body. Its place is then known only in the last frame."""
    changed = bodies.sum(1) != 1
    last = jax.tree.map(lambda x: x[-1], scene.layouts)
    sprites, layout = merging.merge(scene.sprites, last, scene.backdrop, bodies)
    last = _choose(changed, layout, last)
    layouts = jax.tree.map(lambda every, one: every.at[-1].set(one), scene.layouts, last)
    sprites = _choose(changed, sprites, scene.sprites)
    return Scene(
        sprites, scene.backdrop, layouts, scene.seen & ~changed[None], scene.whole | changed
    )


def _refine(scene: Scene, video: jax.Array, frames: np.ndarray, trust: jax.Array) -> Scene:
    """Fits the appearance to the frames of these numbers."""
    layouts = jax.tree.map(lambda x: x[frames], scene.layouts)

    def once(_: int, fit: tuple[Sprites, Backdrop]) -> tuple[Sprites, Backdrop]:
        return refine(fit[0], layouts, fit[1], video[frames], trust[frames])

    sprites, backdrop = jax.lax.fori_loop(0, _REFINEMENTS, once, (scene.sprites, scene.backdrop))
    return scene._replace(sprites=sprites, backdrop=backdrop)


def _choose(mask: jax.Array, chosen: T, other: T) -> T:
    """Takes each slot from `chosen` where a `[K]` mask is true, and else from `other`."""

    def pick(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    return jax.tree.map(pick, chosen, other)  # type: ignore[no-any-return]
