"""How surprising a statistic is, and how surprising noise alone can make it."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdoa.core.manifold import Manifold

_PROBED_POINTS = 16


def evidence(ratio: Array, length: Array | float, dimensions: Array) -> Array:
    """The log-likelihood ratio for a direction that holds `ratio` times its share of the power.

    The power is that of `length` snapshots in so many `dimensions`, and its level is unknown.
    """
    ratio, others = jnp.clip(ratio, 1, dimensions * (1 - 1e-6)), dimensions - 1
    rest = (dimensions - ratio) / jnp.maximum(others, 1e-3)
    return jnp.where(others > 0.2, -length * (jnp.log(ratio) + others * jnp.log(rest)), 0)


def surprise(ratio: Array, length: Array | float, dimensions: Array, looks: Array) -> Array:
    """-log of the chance that noise reaches `ratio` anywhere. `looks` is from `count_looks`.

    The chance is the expected Euler characteristic of the set where it does (Rice; Adler).
    """
    found, ratio = evidence(ratio, length, dimensions), jnp.maximum(ratio, 1)
    root = jnp.sqrt(2 * found) + 1e-3
    peaks = looks[0] / (root + 1) + looks[1] * ratio**-0.5 + looks[2] * root / ratio
    return found - jnp.log(peaks)


def count_looks(manifold: Manifold) -> Array:
    """The search's size in correlation lengths, as the factors of a point, a length and an area."""
    grid, size = manifold.grid, manifold.num_points
    slopes = manifold.phase_slopes(grid[..., np.linspace(0, size - 1, _PROBED_POINTS, dtype=int)])
    gaps = manifold.distances(grid[..., size // 2, None], grid)
    step = jnp.sqrt(2 * (slopes**2).mean()) * jnp.where(gaps > 0, gaps, jnp.inf).min()
    length, area = (size * step, 0) if grid.ndim == 1 else (2 * size**0.5 * step, size * step**2)
    return jnp.array([1, length, area]) * (2 * jnp.pi) ** -jnp.array([0.5, 1, 1.5], step.dtype)


def deviations(total: Array, terms: Array | float) -> Array:
    """A sum of so many unit exponential `terms`, as a standard normal (Wilson and Hilferty)."""
    variance = 1 / (9 * jnp.maximum(terms, 0.5))
    return (jnp.cbrt(9 * variance * total) - 1 + variance) * variance**-0.5
