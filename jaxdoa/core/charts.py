"""The coordinates of a direction, for each kind of search."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxdoa.core.angles import unit_vectors
from jaxdoa.core.manifold import Directions, Manifold


def _angles_of(vectors: Array) -> tuple[Array, Array]:
    east, north, up = vectors
    azimuths = jnp.rad2deg(jnp.arctan2(north, east)) % 360
    return azimuths, jnp.rad2deg(jnp.arctan2(up, jnp.hypot(east, north)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Line(Manifold):
    """The cosine of the angle from the axis. Of aliases, the one nearest `frame` is reported."""

    is_linear = True

    def to_degrees(self, directions: Directions) -> tuple[Array, Array]:
        return jnp.rad2deg(jnp.arccos(directions)), jnp.full_like(directions, jnp.nan)

    def in_sight(self, directions: Directions) -> Directions:
        return jnp.clip(self.frame + self.wrap(directions - self.frame), -1, 1)

    def std_in_degrees(self, directions: Directions, variances: Array) -> tuple[Array, Array]:
        """σ / sin θ, which at endfire levels off at the √σ that a cosine's error implies there."""
        std = jnp.sqrt(variances)
        radians = std * jax.lax.rsqrt(1 - directions**2 + std + jnp.finfo(std.dtype).tiny)
        return jnp.where(radians < jnp.pi, jnp.rad2deg(radians), 180), std * jnp.nan


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Circle(Manifold):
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
class Plane(Manifold):
    """Cosines from the first two rows of `frame`, on the side that its third row points to.

    In a level frame they are also the horizontal slowness, over that of the wave itself.
    """

    is_linear = True

    def to_degrees(self, directions: Directions) -> tuple[Array, Array]:
        height = jnp.sqrt(jnp.maximum(1 - (directions**2).sum(axis=0), 1e-12))
        vectors = jnp.concatenate([directions, height[None]])
        return _angles_of((self.frame[:, :, None] * vectors[:, None]).sum(axis=0))

    def in_sight(self, directions: Directions) -> Directions:
        return directions * jax.lax.rsqrt(jnp.maximum((directions**2).sum(axis=0), 1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sphere(Manifold):
    """Azimuth and elevation in radians."""

    is_linear = False

    def vectors(self, directions: Directions) -> Array:
        return unit_vectors(*directions)

    def to_degrees(self, directions: Directions) -> tuple[Array, Array]:
        return _angles_of(self.vectors(directions))

    def in_sight(self, directions: Directions) -> Directions:
        return jnp.deg2rad(jnp.stack(self.to_degrees(directions)))

    def distances(self, first: Directions, second: Directions) -> Array:
        chords = self.vectors(first)[..., None] - self.vectors(second)[:, None]
        return jnp.sqrt((chords**2).sum(axis=0))
