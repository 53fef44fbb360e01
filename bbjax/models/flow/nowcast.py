"""`nowcast`: moves rain along its motion, and gives each pixel's mean and distribution.

A member is that distribution's quantile at a smooth noise, so all members share one pass of the
networks. docs/flow.md has the design and the scores.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from bbjax.errors import require
from bbjax.models.base import Carry, Lesson, Loss, Model
from bbjax.models.flow import rain_losses
from bbjax.models.flow.losses import smooth_csi
from bbjax.models.flow.model import drawn_leads
from bbjax.models.flow.motion import PARTS
from bbjax.models.flow.networks import Forecaster, Reader
from bbjax.models.flow.part import part_of
from bbjax.models.flow.rain_scene import CELL, evidence
from bbjax.models.flow.resampling import interpolated, sampled
from bbjax.models.flow.value_noise import SPACINGS, octaves

MINUTES, KM = (
    (1.0, 60.0),
    (0.25, 12.0),
)  # The given inputs' ends, between which they are logarithms.
_FEATURES = 12
_BANDS = (3, 6, 10, 18, 40, 100, 250)  # Wavelengths in pixels: three on pixels, four on cells.
_LIFE = 4.0  # Before learning, a band of 1 km lasts so many minutes.
_TONES = (0.07, 0.14, 0.28)  # Where the mean's tone curve can bend.
_HEAD = len(_BANDS) + 2 + 24
_OUTPUTS = (_HEAD, _HEAD, len(_TONES), 7, len(SPACINGS))
_FADING_MINUTES = 15.0  # How long the passing part of the motion lasts.
_SKEW = 2.0  # With STEEPNESS, it makes the cube root of the rate a censored normal.
_HIGHEST = 1.25  # About 900 mm/h.
Lattice = tuple[jax.Array, jax.Array]  # The rows and the columns of the pixels that are wanted.


class Scene(NamedTuple):
    """`Evidence` and what is learnt, as `[K, N, H, W]`. `grid` is `[N, 2]`: minutes and km."""

    pixels: jax.Array
    least: jax.Array
    moving: jax.Array
    staying: jax.Array
    features: jax.Array
    velocity: jax.Array
    grid: jax.Array


class Outlook(NamedTuple):
    """`[N, leads, rows, columns]`. `source` is where the rain comes from, in pixels."""

    mean: jax.Array
    centre: jax.Array
    spread: jax.Array
    noise_weights: jax.Array
    source: jax.Array
    minutes: jax.Array
    km: jax.Array


class Nowcast(Model):
    """Its corrections are gains on the rain that was seen, with no constant term.

    Attributes:
        window: The most frames that it reads.
        width: Channels of its two networks.
        leads: How many of a clip's lead times, drawn at random, count in each update.
        levels: Values in [0, 1] at which a smooth critical success index joins the loss.
        level_weight: The weight of that index.
    """

    window: int = 6
    width: int = 32
    leads: int = 3
    levels: tuple[float, ...] = ()
    level_weight: float = 0.1

    def __post_init__(self) -> None:
        require(self.window >= 2, "model.window must be at least 2")
        require(min(self.width, self.leads) > 0, "model.width and model.leads must be positive")
        require(self.level_weight >= 0, "model.level_weight must not be negative")
        require(all(0 < level < 1 for level in self.levels), "model.levels must be within (0, 1)")
        require(
            self.frame_shape[-1] == 1 and self.num_inputs in (0, 2),
            "nowcast takes one channel of rain, with its time step and pixel size: use flow",
        )
        super().__post_init__()

    min_context = 2
    follows_regimes = False
    takes_missing = takes_inputs = convolutional = shares_members = True

    def setup(self) -> None:
        self.reader = Reader(self.width, 2 * PARTS, _FEATURES)
        self.forecaster = Forecaster(3 * self.width // 2, sum(_OUTPUTS))

    def loss(self, clips: jax.Array, lesson: Lesson) -> Loss:
        context, future = jnp.split(clips, [lesson.context], 1)
        blanks, leads, pixels, levels, members = jax.random.split(lesson.key, 5)
        scene = self._scene(rain_losses.with_blanks(blanks, context), lesson.inputs)
        clip, step = drawn_leads(leads, len(clips), self.leads, future.shape[1])
        rows, columns = lattice = rain_losses.drawn_pairs(pixels, clips.shape[2:4])
        outlook = self._outlook(scene, step.reshape(len(clips), -1) + 1.0, lattice)
        truth = future[clip, step, :, :, 0][:, rows][:, :, columns].reshape(outlook.mean.shape)
        usual = rain_losses.usual_rate(context[:, -1])
        figures = {"deviance": rain_losses.deviance(outlook.mean, truth, usual)}
        figures["crps"] = rain_losses.crps(levels, lambda z: _quantile(outlook, z), truth, usual)
        fixed = jax.lax.stop_gradient(outlook)._replace(noise_weights=outlook.noise_weights)
        seeds = jax.random.bits(members, (2, len(clips)))
        pair = jax.lax.map(lambda seed: _member(fixed, seed), seeds)
        figures["texture"] = rain_losses.texture(pair, truth)
        loss = figures["deviance"] + figures["crps"] + figures["texture"]
        if self.levels:
            figures["csi"] = smooth_csi(outlook.mean, truth, self.levels).mean()
            loss += self.level_weight * (1 - figures["csi"])
        return loss, figures

    def read(self, context: jax.Array, key: jax.Array, inputs: Any = None) -> Carry:
        return self._scene(context, inputs), jnp.zeros(()), None

    def read_member(self, context: jax.Array, key: jax.Array, inputs: Any = None) -> Carry:
        part = part_of(self, context.shape)
        draws = jax.random.bits(key, (part.members,)), jnp.asarray(part.corner)
        return *self.read(context, key, inputs)[:2], draws

    def advance(self, carry: Carry, steps: int, inputs: Any = None) -> tuple[Carry, jax.Array]:
        (scene, done, draws), (model, variables) = carry, self.unbind()
        count, lattice = len(scene.grid), tuple(map(jnp.arange, self.frame_shape[:2]))

        def frames(lead: jax.Array) -> jax.Array:
            leads = jnp.full((count, 1), lead)
            outlook: Any = model.apply(variables, scene, leads, lattice, method="_outlook")
            if draws is None:
                return jnp.asarray(outlook.mean.clip(0))
            seeds, corner = draws
            outlook = outlook._replace(source=outlook.source + corner.reshape(2, 1, 1, 1, 1))
            rounds = jnp.resize(seeds, (-(-len(seeds) // count), count))
            members = jax.lax.map(lambda seed: _member(outlook, seed), rounds)
            return jnp.asarray(members.reshape(-1, *members.shape[2:])[: len(seeds)])

        found = jax.lax.map(frames, done + 1 + jnp.arange(steps))
        return (scene, done + steps, draws), found[:, :, 0, :, :, None].swapaxes(0, 1)

    def inspect(self, context: jax.Array) -> dict[str, jax.Array]:
        scene = self._scene(context, None)
        return {
            name: jnp.moveaxis(getattr(scene, name), 0, -1) for name in ("velocity", "features")
        }

    def _scene(self, context: jax.Array, inputs: jax.Array | None) -> Scene:
        low, high = np.float32([MINUTES, KM]).T[:, None]
        grid = jnp.tile(jnp.array([5.0, 2.0]), (len(context), 1))
        grid = grid if inputs is None else low * (high / low) ** inputs[:, 0, 0, 0]
        x = context[:, -self.window :, :, :, 0]
        x = jnp.pad(
            x, [(0, 0), (self.window - x.shape[1], 0), (0, 0), (0, 0)], constant_values=np.nan
        )
        found = evidence(x, *grid.T)
        known = jnp.concatenate([4 * found.moving, 4 * found.staying, found.statistics], 1)
        weights, features = self.reader(known)
        weights += (np.arange(2 * PARTS) < 3).reshape(1, -1, 1, 1)  # It starts with wide windows.
        velocity = [(part[:, :, None] * found.parts).sum(1) for part in jnp.split(weights, 2, 1)]
        planes = (
            found.pixels,
            found.least,
            found.moving,
            found.staying,
            features,
            jnp.concatenate(velocity, 1),
        )
        return Scene(*(plane.swapaxes(0, 1) for plane in planes), grid)  # type: ignore[call-arg]

    def _outlook(self, scene: Scene, leads: jax.Array, lattice: Lattice) -> Outlook:
        """At `[N, L]` lead times, in frames."""
        step, km = scene.grid.T[..., None]
        minutes, shift = leads * step, _path(scene, leads)
        places = np.indices(shift.shape[3:], np.float32)[:, None, None] - shift
        blurs, others, roots, seen = jnp.split(sampled(scene.moving, places), [5, 18, 20])
        bands, held = blurs[:-1] - blurs[1:], scene.staying[:, :, None] - blurs[:4]
        coarse = jnp.concatenate([bands, blurs[-1:], others, roots, held])
        ends = np.float32(shift.shape[3:]).reshape(2, 1, 1, 1, 1) - 1
        beyond = jax.lax.stop_gradient(jnp.abs(places - places.clip(0, ends))).sum(0)[None]
        inputs = [4 * blurs - 1, 8 * coarse, seen, 2 * beyond / (beyond + 3)]
        clock = [minutes / (minutes + life) for life in (5, 20, 80)] + [leads / (leads + 3)]
        clock = [4 * hand - 2 for hand in clock] + [jnp.log(km / 2) + 0 * leads]
        outputs = self.forecaster(
            jnp.concatenate([*inputs, sampled(scene.features, places)]), jnp.stack(clock)
        )
        *heads, tones, spreads, shares = jnp.split(outputs, np.cumsum(_OUTPUTS[:-1]))

        def on_pixels(cells: jax.Array) -> jax.Array:
            return interpolated(cells, *lattice, CELL)

        source = jnp.stack(jnp.meshgrid(*lattice, indexing="ij"))[:, None, None]
        source -= on_pixels(CELL * shift)
        fine = sampled(scene.pixels, source)
        least = scene.least[0, :, None][:, :, lattice[0]][..., lattice[1]]

        ages = minutes[None] / (_LIFE * (np.reshape(_BANDS, (-1, 1, 1)) * km[None]) ** 0.75)

        def corrected(head: jax.Array) -> jax.Array:
            decay, narrow, wide = jnp.split(head, [len(_BANDS), len(_BANDS) + 2])
            kept = jnp.exp(-jnp.exp(3 * decay.clip(-3, 2)) * ages[..., None, None])
            total = (wide * coarse).sum(0) + (kept[3:] * bands).sum(0) + blurs[-1]
            total = on_pixels(total - kept[2] * blurs[0]) + on_pixels(narrow[1]) * least
            return total + (on_pixels(jnp.concatenate([kept[:3], narrow[:1]])) * fine).sum(0)

        mean = corrected(heads[0])
        bumps = 1 / (1 + jnp.square(mean[None] / np.reshape(_TONES, (-1, 1, 1, 1, 1)) - 1) * 12)
        mean *= 1 + (on_pixels(tones) * bumps).sum(0)
        spread = nn.softplus(3 * spreads - 2.5) * jnp.concatenate([blurs, roots])
        shares = on_pixels(nn.softmax(shares, 0))
        return Outlook(
            jnp.minimum(mean, _HIGHEST),
            jnp.minimum(corrected(heads[1]), _HIGHEST),
            on_pixels(spread.sum(0)),
            shares * jax.lax.rsqrt(jnp.square(shares).sum(0, keepdims=True)),
            source,
            minutes[..., None, None],
            km[..., None, None],
        )


def _quantile(outlook: Outlook, normal: jax.Array) -> jax.Array:
    """The value that is as rare as this one of a standard normal."""
    slope = jnp.exp(_SKEW * nn.relu(outlook.centre))
    root = (slope - 1) / _SKEW + jnp.minimum(outlook.centre, 0) + slope * outlook.spread * normal
    return jnp.minimum(jnp.log1p(_SKEW * nn.relu(root)) / _SKEW, _HIGHEST)


def _member(outlook: Outlook, seeds: jax.Array) -> jax.Array:
    """One for each of the N seeds. The noise moves with the rain."""
    noise = octaves(seeds.reshape(-1, 1, 1, 1), *outlook.source, outlook.minutes, outlook.km)  # type: ignore[call-arg]
    total = sum(a * b for a, b in zip(outlook.noise_weights, noise, strict=True))
    return _quantile(outlook, total)


def _path(scene: Scene, leads: jax.Array, legs: int = 3) -> jax.Array:
    """`[2, N, L, h, w]`: how far what arrives in each cell has come, by the midpoint rule."""
    leg = leads[None, :, :, None, None] / legs
    life = _FADING_MINUTES / scene.grid[:, 0].reshape(1, -1, 1, 1, 1)
    cells = np.indices(scene.velocity.shape[2:], np.float32)[:, None, None]

    def back(sofar: tuple[jax.Array, jax.Array], left: jax.Array) -> tuple[Any, None]:
        shift, move = sofar
        here = sampled(scene.velocity, jax.lax.stop_gradient(cells - shift - move / 2))
        fading = life * (jnp.exp(-leg * (left - 1) / life) - jnp.exp(-leg * left / life))
        move = leg * here[:2] + fading * here[2:]
        return (shift + move, move), None

    move = leg * scene.velocity[:2, :, None]
    return jax.lax.scan(back, (0 * move, move), jnp.arange(legs, 0, -1))[0][0]
