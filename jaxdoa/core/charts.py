"""The coordinates of a direction, for each kind of search."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxdoa.core.ambiguity import MIRROR_GAP, Symmetry
from jaxdoa.core.angles import angles_of, unit_vectors
from jaxdoa.core.manifold import Directions, Manifold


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

    def distances(self, first: Directions, second: Directions) -> Array:
        chords = self.vectors(first)[..., None] - self.vectors(second)[:, None]
        return jnp.sqrt((chords**2).sum(axis=0))
