"""A statistic's significance, −log p, under noise alone and over the whole search."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import squared

_PROBED_POINTS = 16


class Detector(NamedTuple):
    """What a peak in a search over all directions must reach to be believed."""

    looks: Float[Array, " 3"]
    """The search's size in correlation lengths: the factors of a point, a length and an area."""
    threshold: Array
    """-log of the false-alarm rate."""

    @property
    def least_to_stay(self) -> Array:
        """A source that is there needs less evidence than a new one, or it might come and go."""
        return self.threshold - 1

    def significance(self, ratio: Array, num_snapshots: Array | float, dimensions: Array) -> Array:
        """-log of the chance that noise puts `ratio` times its share of power in some direction.

        The power is that of `num_snapshots` in so many `dimensions`, and its level is unknown.
        The chance is the expected Euler characteristic of the set where it does (Rice; Adler).
        """
        ratio, others = jnp.clip(ratio, 1, dimensions * (1 - 1e-6)), dimensions - 1
        rest = (dimensions - ratio) / jnp.maximum(others, 1e-3)
        evidence = -num_snapshots * (jnp.log(ratio) + others * jnp.log(rest))
        evidence = jnp.where(others > 0.5, evidence, 0).clip(0)
        root, (point, line, area) = jnp.sqrt(2 * evidence), self.looks
        return evidence - jnp.log(point / (root + 1) + line * ratio**-0.5 + area * root / ratio)


def detector_for(manifold: Manifold, false_alarm: Array | float) -> Detector:
    grid, size = manifold.grid, manifold.num_points
    probed = grid[..., np.linspace(0, size - 1, _PROBED_POINTS, dtype=int)]
    changes = manifold.phase_slopes(probed) * (
        1 if manifold.is_ideal else manifold.steering(probed)
    )
    gaps = manifold.distances(grid[..., size // 2, None], grid)
    step = jnp.sqrt(2 * squared(changes).mean()) * jnp.where(gaps > 0, gaps, jnp.inf).min()
    length, area = (size * step, 0) if grid.ndim == 1 else (2 * size**0.5 * step, size * step**2)
    looks = jnp.array([1, length, area]) * (2 * jnp.pi) ** -jnp.array([0.5, 1, 1.5], step.dtype)
    return Detector(looks, -jnp.log(jnp.asarray(false_alarm, step.dtype)))
