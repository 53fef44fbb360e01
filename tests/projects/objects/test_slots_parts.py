"""The slot model's parts, against geometry and mechanics. Nothing here is trained."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bbjax.projects.objects.slots import (
    background,
    dynamics,
    energy,
    fitting,
    fixtures,
    geometry,
    grids,
    learning,
    merging,
    scaling,
    searching,
    tracks,
)
from bbjax.projects.objects.slots.background import Backdrop
from bbjax.projects.objects.slots.dynamics import Motion, World
from bbjax.projects.objects.slots.sprites import POINTS, Layout, Sprites, render
from bbjax.projects.objects.slots.traits import HULL_POINTS, Traits, describe

HEIGHT, WIDTH = 28, 36
BLACK = Backdrop(np.zeros((1, HEIGHT, WIDTH), "f"), np.zeros((HEIGHT, WIDTH), "f"))
X, Y = (0.8 * z[0] for z in grids.coordinates(POINTS))


def disc(x, y):
    return 5 - np.hypot(x, y)


def bar(x, y):
    return np.minimum(6 - abs(x), 3 - abs(y))


def sprites_of(shapes, greys):
    planes = [[shape(X, Y), np.full_like(X, g)] for shape, g in zip(shapes, greys, strict=True)]
    return Sprites(jnp.array(planes, "f"), jnp.full(len(planes), 0.8))


def layout_of(*poses):
    return Layout(jnp.array(poses, "f"), jnp.zeros(len(poses)), jnp.ones(len(poses), bool))


def photograph(*objects):
    """Draws (shape, grey, pose) in turn, by counting 8 x 8 samples in each pixel."""
    y, x = (np.mgrid[: 8 * HEIGHT, : 8 * WIDTH] + 0.5) / 8
    picture = np.zeros_like(x)
    for shape, grey, (left, top, angle) in objects:
        z = (x - left + 1j * (y - top)) * np.exp(-1j * angle)
        picture[shape(z.real, z.imag) > 0] = grey
    return picture.reshape(1, HEIGHT, 8, WIDTH, 8).mean((2, 4)).astype("f")


def traits_of(radii):
    count = len(radii)
    radius = jnp.array(radii, "f")[:, None]
    outline, hull = jnp.zeros((count, 10)), jnp.zeros((count, 2 * HULL_POINTS))
    return Traits(radius, 0 * radius, jnp.ones((count, 1)), outline, hull)


def backdrop_of(video, spread):
    """Estimates it as a model would that has not learnt which colours move."""
    weights = jax.eval_shape(lambda key: background.init_mobility(key, 1), jax.random.key(0))
    weights = jax.tree.map(lambda leaf: np.zeros(leaf.shape, "f"), weights)
    scenery = background.init_scenery(video.shape[1:])._replace(spread=spread)
    return jax.jit(background.estimate_backdrop)(weights, scenery, video)


@pytest.mark.parametrize("zoom", [1, 2])
def test_a_rendered_disc_has_its_area_and_its_centre(zoom):
    large = Backdrop(*(np.kron(plane, np.ones((zoom, zoom), "f")) for plane in BLACK[:2]))
    draw = jax.jit(lambda *scene: render(*scene, zoom).picture[0])
    picture = draw(sprites_of([disc], [1]), layout_of((20.3, 11.6, 0.4)), large)
    y, x = np.indices(picture.shape) + 0.5
    assert picture.sum() == pytest.approx(np.pi * (5 * zoom) ** 2, rel=0.02)
    centre = [np.average(z, weights=picture) / zoom for z in (x, y)]
    np.testing.assert_allclose(centre, [20.3, 11.6], atol=0.02)


def test_alignment_finds_poses_and_depths_and_keeps_what_is_hidden_or_gone():
    align = jax.jit(fitting.align)
    sprites = sprites_of([bar, disc], [1, 0.5])
    true = (15.3, 12.6, 0.3), (21.4, 15.2, 0)
    frame = photograph((disc, 0.5, true[1]), (bar, 1, true[0]))
    found = align(sprites, layout_of((13, 14, 0), (23, 14, 0)), BLACK, frame)
    np.testing.assert_allclose(found.layout.pose, true, atol=0.07)
    assert found.seen.all() and found.layout.depth[0] > found.layout.depth[1]

    curtain = BLACK._replace(front=(np.indices((HEIGHT, WIDTH))[1] >= 20).astype("f"))
    found = align(sprites, layout_of((9, 14, 0), (28, 14, 0)), curtain, BLACK.colour)
    assert found.layout.present.tolist() == [False, True] and not found.seen.any()
    np.testing.assert_array_equal(found.layout.pose[1], [28, 14, 0])


def test_only_a_shape_that_shows_its_angle_turns():
    _, traits = jax.jit(describe)(sprites_of([disc, bar], [1, 1]))
    np.testing.assert_allclose(traits.radius[:, 0], [5, (72 / np.pi) ** 0.5], rtol=0.04)
    np.testing.assert_allclose(traits.arm[:, 0], [0, ((12**2 + 6**2) / 12) ** 0.5], rtol=0.05)


def test_a_contact_is_along_the_face_that_is_hit_and_not_between_the_centres():
    @jax.jit
    def meet(sprites):
        traits = describe(sprites)[1]
        headings = jnp.array([[1, 0], [np.cos(0.3), np.sin(0.3)]])
        bodies = geometry.Body(traits, headings, jnp.zeros((2, 3)), traits.radius)
        ball, plank = (jax.tree.map(lambda x, n=n: x[n : n + 1], bodies) for n in range(2))
        offset = (4 + 8j) * np.exp(0.3j)  # The ball lies on the long face, 4 from its middle.
        normal = geometry.find_normal(jnp.array([[offset.real, offset.imag]]), ball, plank)
        return normal[0], geometry.find_tip(plank, jnp.array([[1.0, 0, 1]]), 1)

    normal, (reach, lever) = meet(sprites_of([disc, bar], [1, 1]))
    np.testing.assert_allclose(normal, [-np.sin(0.3), np.cos(0.3)], atol=0.1)
    corner = (6 - 3j) * np.exp(0.3j)
    np.testing.assert_allclose([reach[0, 0], lever[0, 0]], [corner.real, corner.imag], atol=0.5)


def test_the_clearance_is_the_distance_to_a_fixture_in_the_objects_own_scene():
    pegs = np.array([[12.3, 14.6], [25.0, 9.0]])
    fronts = np.concatenate([photograph((disc, 1, (*peg, 0))) for peg in pegs])
    places = np.random.default_rng(0).uniform(1, HEIGHT - 1, (2, 50, 2))

    @jax.jit
    def probe(fronts):
        maps = jax.vmap(fixtures.map_clearance)(fronts)
        return fixtures.Clearance(maps, jnp.array([1, 0])).probe(places)

    true = np.linalg.norm(places - pegs[::-1, None], axis=-1) - 5
    np.testing.assert_allclose(probe(fronts)[true > 1], true[true > 1], atol=0.4)
    np.testing.assert_allclose(probe(0 * fronts), fixtures.FAR, rtol=1e-6)


def test_a_search_finds_a_sprite_that_jumped_and_not_one_that_is_gone():
    sprites, expected = sprites_of([disc, bar], [1, 0.4]), layout_of((10, 9, 0), (10, 22, 0))
    frame = photograph((disc, 1, (24, 12, 0)))
    lost, last = np.ones(2, bool), expected.pose[:, :2]
    places, found = jax.jit(searching.search)(sprites, expected, lost, last, BLACK, frame)
    assert found.tolist() == [True, False] and places[0].tolist() == [24, 12]


def test_a_search_works_in_a_frame_that_is_smaller_than_its_reach():
    frame = photograph((disc, 1, (10, 7, 0)))[:, :13, :16]
    black = Backdrop(np.zeros_like(frame), np.zeros_like(frame[0]))
    expected = layout_of((5, 6, 0))
    places, found = jax.jit(searching.search)(
        sprites_of([disc], [1]), expected, np.ones(1, bool), expected.pose[:, :2], black, frame
    )
    assert found.tolist() == [True] and places.tolist() == [[10, 7]]


@pytest.mark.parametrize(
    ("slide", "look_whole", "bodies"),
    [(0, False, 1), (1.1, False, 2), (0.7, True, 2), (0, True, 2)],
)
def test_slots_that_touch_are_one_body_only_if_they_are_parts_that_move_as_one(
    slide, look_whole, bodies
):
    frames = [layout_of((12 + t, 10, 0), (12 + (1 + slide) * t, 16, 0)) for t in range(9)]
    layouts = jax.tree.map(lambda *each: np.stack(each), *frames)
    sprites = sprites_of([bar, bar], [1, 0.5])
    found = jax.jit(merging.find_bodies)(sprites, layouts, np.full(2, look_whole), BLACK)
    assert found.any(1).sum() == bodies
    if bodies == 1:
        picture = jax.jit(lambda *scene: render(*merging.merge(*scene), BLACK).picture)(
            sprites, frames[-1], BLACK, found
        )
        true = photograph((bar, 1, (20, 10, 0)), (bar, 0.5, (20, 16, 0)))
        assert np.square(picture - true).sum() < 0.03 * np.square(true).sum()


def test_a_videos_own_background_is_fitted_and_a_still_object_is_not():
    own = np.linspace(0.2, 0.4, WIDTH, dtype="f") * np.ones((1, HEIGHT, 1), "f")
    video = np.stack([np.maximum(own, photograph((disc, 1, (18, 14, 0))))] * 3)
    np.testing.assert_allclose(backdrop_of(video, 0.2).colour, own, atol=0.03)


def test_a_videos_own_pattern_is_kept_where_an_object_has_passed():
    own = np.random.default_rng(0).uniform(0.1, 0.4, (1, HEIGHT, WIDTH)).astype("f")
    video = np.stack([np.maximum(own, photograph((disc, 1, (x, 14, 0)))) for x in (6, 18, 30)])
    assert np.abs(backdrop_of(video, 0.2).colour - own).mean() < 0.002


def test_a_large_frames_background_keeps_its_detail():
    video = np.random.default_rng(0).random((1, 3, 9, 11), "f").repeat(2, 0)
    small = scaling.shrink(video, 2)[0]
    backdrop = scaling.enlarge_backdrop(Backdrop(small, 0 * small[0]), video, 2)
    np.testing.assert_array_equal(backdrop.colour, video[0])


def test_the_laws_do_not_depend_on_the_slot_or_on_an_absent_object():
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda key: dynamics.init_dynamics(key, 1, 0, 4), jax.random.key(0))
    weights = jax.tree.map(lambda leaf: rng.normal(0, 0.2, leaf.shape).astype("f"), shapes)
    pose, velocity = rng.uniform(5, 25, (3, 3)), rng.normal(size=(3, 3))
    limits = np.array([[-50], [50]], "f").repeat(7, 1)
    distances = rng.uniform(0, 9, (1, 16, 16))

    @jax.jit
    def step(pose, velocity, radii, present):
        meets = present[:, None] & present[None] & ~np.eye(3, dtype=bool)
        clearance = fixtures.Clearance(jnp.array(distances), jnp.zeros(3, int))
        exact = np.zeros((3, 3)), np.zeros((3, 1)), dynamics.SOFT_GATE
        world = World(traits_of(radii), meets, clearance, limits, np.full((1, 2), 16), *exact, 2)
        return dynamics.step(weights, world, Motion(pose, velocity), np.zeros((3, 0)))[0].pose

    radii, everyone, two = np.array([3.0, 4, 5]), np.ones(3, bool), np.array([True, True, False])
    plain = step(pose, velocity, radii, everyone)
    turned = step(pose[::-1], velocity[::-1], radii[::-1], everyone)
    np.testing.assert_allclose(turned[::-1], plain, atol=1e-4)
    without = step(pose, velocity, radii, two)[:2]
    assert not np.allclose(without, plain[:2], atol=1e-3)
    np.testing.assert_allclose(step(pose + np.c_[[0, 0, 3]], velocity, radii, two)[:2], without)


@pytest.mark.parametrize(("friction", "conserved"), [(1.0, True), (0.995, False)])
def test_energy_counts_as_conserved_only_without_friction(friction, conserved):
    pose = np.cumsum(friction ** np.arange(11, dtype="f"))[:, None, None] * np.array([[[1, 2, 0]]])
    ones = np.ones((11, 1, 1), "f")
    traits = jax.tree.map(lambda x: np.tile(x, (11, 1, 1)), traits_of([5]))
    clip = tracks.Tracks(pose, ones, ones, ones, traits)

    @jax.jit
    def measure(clip):
        weights = energy.init_energy(1)

        def update(_, statistics):
            return energy.fit_energy(weights, statistics, clip, np.ones((1, 1), bool))[1]

        return jax.lax.fori_loop(0, 1000, update, energy.init_conservation()).holds

    assert measure(clip) == conserved


def test_an_empty_slot_has_a_finite_energy_whatever_the_weights():
    weights = jax.tree.map(lambda zeros: zeros - 30, energy.init_energy(1))
    motion = Motion(np.ones((1, 3), "f"), np.ones((1, 3), "f"))
    assert np.isfinite(jax.jit(energy.measure_energy)(weights, motion, traits_of([0.3]))).all()


def test_one_objects_steep_gradient_is_clipped_and_the_others_are_not():
    slopes = np.array([[3e6, 4e6], [0.3, 0.4], [0, 0]], "f")
    gradient = jax.jit(jax.grad(lambda x: (learning.clip_gradient(x, 5.0) * slopes).sum()))(slopes)
    np.testing.assert_allclose(gradient, [[3, 4], [0.3, 0.4], [0, 0]], rtol=1e-5)


def test_a_batch_takes_whole_clips_and_skips_empty_slots():
    present = np.array([[1, 0, 1], [1, 1, 1], [0, 1, 0], [1, 1, 0]], "f")
    field = present[:, None, :, None]
    numbers = np.arange(12, dtype="f").reshape(4, 1, 3, 1)
    clips = tracks.Tracks(numbers, field, field, field, Traits(*[field] * 5))
    usable = np.array([True, False, True, True])
    batch = jax.jit(learning.gather_objects, static_argnums=3)(clips, numbers[:, :, 0], usable, 4)
    assert batch.tracks.pose[0, :3, 0].tolist() == [0, 2, 7]
    assert batch.tracks.seen[0, :, 0].tolist() == [1, 1, 1, 0]
    assert batch.together.sum(1).tolist() == [2, 2, 1, 0]


def test_a_misplaced_track_keeps_its_motion_and_most_clips_are_left_alone():
    pose = np.random.default_rng(0).normal(size=(4, 1000, 3)).astype("f")
    clip = np.arange(1000) // 2
    batch = learning.Batch(
        tracks.Tracks(pose, *[None] * 4), None, clip[:, None] == clip[None], clip
    )
    offset = np.asarray(jax.jit(learning.misplace)(batch, jax.random.key(0))) - pose
    np.testing.assert_allclose(np.diff(offset, axis=0), 0, atol=1e-5)
    assert not offset[..., 2].any()
    moved = offset[0].any(1).reshape(-1, 2)
    assert (moved[:, 0] == moved[:, 1]).all() and 0.05 < moved.mean() < 0.15
