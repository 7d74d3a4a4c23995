"""The coordinates of a direction, for each kind of search."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxdoa.core.ambiguity import MIRROR_GAP, Symmetry
from jaxdoa.core.angles import angles_of, unit_vectors
from jaxdoa.core.manifold import Directions, Manifold

# A peak may lie this many beamwidths beyond a plane's horizon. It is brought back only at the end.
_BEYOND_HORIZON = 0.5
# A plane wave shows so many standard errors of curvature once in 100.
_SURELY_NEAR = 2.33


def blind_variance(manifold: Manifold) -> float:
    """Of a cosine, or of an angle in radians, about which nothing is known."""
    return 1 / 3 if manifold.is_linear else jnp.pi**2 / 3


@dataclass(frozen=True)
class Chart(Manifold):
    """A manifold that knows which of its directions cannot be told apart."""

    symmetry: Any = None
    """A `Symmetry`, or None if there is none. On a line, the shift to the first grating lobe."""

    def ambiguities(self, directions: Directions, reach: Array) -> tuple[Any, Any]:
        """Whether each direction has a mirror image, and whether an alias, to within `reach`."""
        symmetry: Symmetry | None = self.symmetry
        if symmetry is None:
            return False, False
        vectors = unit_vectors(*map(jnp.deg2rad, self.to_degrees(directions)))
        images, misses = symmetry.images(vectors, self.frame if self.grid.ndim == 1 else None)
        fits = (misses < reach) & self._are_sought(angles_of(images.swapaxes(0, 1))[0])
        is_shifted = symmetry.shifts.any(axis=1)[:, None]
        is_apart = ((images[1] - vectors[:, None]) ** 2).sum(axis=0) > MIRROR_GAP**2
        return (fits[1] & is_apart & ~is_shifted).any(axis=0), (fits & is_shifted).any(axis=(0, 1))

    def _are_sought(self, angles: Array) -> Array | bool:
        if self.sector is None:
            return True
        return (angles - self.sector[0]) % 360 <= self.sector[1] - self.sector[0]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Line(Chart):
    """The cosine of the angle from the axis. Of aliases, the one nearest `frame` is reported."""

    is_linear = True

    def to_degrees(self, directions: Directions) -> tuple[Array, Array]:
        return jnp.rad2deg(jnp.arccos(directions)), jnp.full_like(directions, jnp.nan)

    def in_sight(self, directions: Directions) -> Directions:
        return jnp.clip(self.frame + self.wrap(directions - self.frame), -1, 1)

    def ambiguities(self, directions: Directions, reach: Array) -> tuple[Any, Any]:
        """An angle from the axis has no mirror image. At half-wave spacing endfire has an alias."""
        if self.symmetry is None:
            return False, False
        aliases = directions + jnp.array([[-1], [1]]) * self.symmetry
        sought = self.sector is None or self._are_sought(self.to_degrees(aliases.clip(-1, 1))[0])
        return False, ((jnp.abs(aliases) < 1 + reach) & sought).any(axis=0)

    def std_in_degrees(self, directions: Directions, variances: Array) -> tuple[Array, Array]:
        """σ / sin θ, which at endfire levels off at the √σ that a cosine's error implies there."""
        std = jnp.sqrt(variances)
        radians = std * jax.lax.rsqrt(1 - directions**2 + std + jnp.finfo(std.dtype).tiny)
        return jnp.where(radians < jnp.pi, jnp.rad2deg(radians), 180), std * jnp.nan


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Circle(Chart):
    """The azimuth in radians, at the known elevation `frame`."""

    is_linear = False

    def vectors(self, directions: Directions) -> Array:
        return unit_vectors(directions, self.frame)

    def to_degrees(self, directions: Directions) -> tuple[Array, Array]:
        return jnp.rad2deg(directions), jnp.rad2deg(self.frame) + jnp.zeros_like(directions)

    def in_sight(self, directions: Directions) -> Directions:
        return directions % (2 * jnp.pi)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Plane(Chart):
    """Cosines from the first two rows of `frame`, on the side that its third row points to.

    In a level frame they are also the horizontal slowness, over that of the wave itself.
    """

    is_linear = True

    def to_degrees(self, directions: Directions) -> tuple[Array, Array]:
        height = jnp.sqrt(jnp.maximum(1 - (directions**2).sum(axis=0), 1e-12))
        vectors = jnp.concatenate([directions, height[None]])
        return angles_of((self.frame[:, :, None] * vectors[:, None]).sum(axis=0))

    def advance(self, directions: Directions, step: Array) -> Directions:
        reach = 1 + _BEYOND_HORIZON * self.beamwidth
        return reach * self.in_sight((directions + step) / reach)

    def in_sight(self, directions: Directions) -> Directions:
        """A fit may settle on a grating lobe beyond the horizon, whose source is within it."""
        if self.symmetry is not None:
            lobes = directions[:, None] + (self.frame[:2] @ self.symmetry.shifts.T)[..., None]
            lobes = jnp.concatenate([directions[:, None], lobes], axis=1)
            nearest = jnp.argmin(jnp.maximum((lobes**2).sum(axis=0), 1), axis=0)
            directions = (lobes * (jnp.arange(lobes.shape[1])[:, None] == nearest)).sum(axis=1)
        return directions * jax.lax.rsqrt(jnp.maximum((directions**2).sum(axis=0), 1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sphere(Chart):
    """Azimuth and elevation in radians."""

    is_linear = False

    def vectors(self, directions: Directions) -> Array:
        return unit_vectors(*directions)

    def to_degrees(self, directions: Directions) -> tuple[Array, Array]:
        return angles_of(self.vectors(directions))

    def in_sight(self, directions: Directions) -> Directions:
        return jnp.deg2rad(jnp.stack(self.to_degrees(directions)))

    def unit_lengths(self, directions: Directions) -> Array:
        """Azimuths shrink toward a pole."""
        return jnp.stack([jnp.cos(directions[1]), jnp.ones_like(directions[1])])

    def advance(self, directions: Directions, step: Array) -> Directions:
        """Along a great circle, which passes a pole like any other point."""
        around, up = directions
        outward, height = jnp.cos(up) - step[1] * jnp.sin(up), jnp.sin(up) + step[1] * jnp.cos(up)
        turn = jnp.arctan2(step[0], outward)
        return jnp.stack([around + turn, jnp.arctan2(height, jnp.hypot(step[0], outward))])

    def distances(self, first: Directions, second: Directions) -> Array:
        chords = self.vectors(first)[..., None] - self.vectors(second)[:, None]
        return jnp.sqrt((chords**2).sum(axis=0))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class NearField(Chart):
    """Those of another chart, and then the inverse range, scaled to have the same beamwidth."""

    is_linear = False

    far_chart: type[Chart] = field(metadata={"static": True})
    unit_range: Array
    """The range at which that coordinate is 1, in the positions' unit."""
    wavelength: Array
    most: Array
    """The coordinate of the nearest range."""

    @property
    def far(self) -> Chart:
        """The chart of the directions alone."""
        shared: Any = {x.name: getattr(self, x.name) for x in fields(Chart)}
        return self.far_chart(**shared | {"grid": _far_part(self.grid)})

    @property
    def is_ideal(self) -> bool:
        return False

    @property
    def has_elevation(self) -> bool:
        return self.far.has_elevation

    def inverse_ranges(self, directions: Directions) -> Array:
        return directions[-1] * (self.wavelength / self.unit_range)

    def ranges(self, directions: Directions, variances: Array) -> tuple[Array, Array]:
        nearness, std = directions[-1], jnp.sqrt(variances[-1])
        is_near = nearness > _SURELY_NEAR * std
        inverse = 1 / jnp.where(is_near, nearness, 1)
        found = self.unit_range * jnp.stack([inverse, std * inverse**2])
        return tuple(jnp.where(is_near, found, jnp.inf))

    def vectors(self, directions: Directions) -> Array:
        return self.far.vectors(_far_part(directions))

    def to_degrees(self, directions: Directions) -> tuple[Array, Array]:
        return self.far.to_degrees(_far_part(directions))

    def in_sight(self, directions: Directions) -> Directions:
        return jnp.vstack([self.far.in_sight(_far_part(directions)), directions[-1]])

    def unit_lengths(self, directions: Directions) -> Array:
        far = _far_part(directions)
        return jnp.vstack([self.far.unit_lengths(far) + 0 * far, jnp.ones_like(directions[-1])])

    def advance(self, directions: Directions, step: Array) -> Directions:
        """Noise may make a distant source's wave converge a little, and that is allowed."""
        step = jnp.broadcast_to(step, directions.shape)
        nearness = jnp.clip(directions[-1] + step[-1], -self.beamwidth, self.most + self.beamwidth)
        return jnp.vstack([self.far.advance(_far_part(directions), _far_part(step)), nearness])

    def distances(self, first: Directions, second: Directions) -> Array:
        across = self.far.distances(_far_part(first), _far_part(second))
        return jnp.sqrt(across**2 + (first[-1, :, None] - second[-1]) ** 2)

    def std_in_degrees(self, directions: Directions, variances: Array) -> tuple[Array, Array]:
        return self.far.std_in_degrees(_far_part(directions), _far_part(variances))

    def ambiguities(self, directions: Directions, reach: Array) -> tuple[Any, Any]:
        return self.far.ambiguities(_far_part(directions), reach)

    def scaled(self, ratio: Array) -> Self:
        return Chart.scaled(replace(self, wavelength=self.wavelength / ratio), ratio)


def _far_part(directions: Array) -> Array:
    return directions[0] if len(directions) == 2 else directions[:-1]
