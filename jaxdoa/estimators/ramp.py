"""The phase ramp: what blind calibration cannot see, and how the prior settles it.

Multiplying each gain by exp(j 2π x δ) and moving every cosine by -δ leaves the data as they were.
A common gain and a common phase are free in the same way. All three are chosen to make the
sensors' errors small, as a zero-mean prior asks, while trusted sensors keep a gain of 1.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import unit_phasor

# A phase further out than this is a wiring fault, and says nothing about the ramp.
OUTLYING_PHASE = np.deg2rad(110)


class Ramp(NamedTuple):
    """A least-squares line through the phases, as weights on them."""

    slope: Float[Array, " n"]
    """δ = slope · phases."""
    level: Float[Array, " n"]
    """The line's height at `pivot` is level · phases."""
    pivot: Float[Array, ""]


def wrapped(phases: Array) -> Array:
    """The same phases within ±π."""
    return phases - 2 * jnp.pi * jnp.round(phases / (2 * jnp.pi))


def inlier_weights(phases: Array) -> Array:
    """1 for ordinary phase errors, falling steeply to 0 for outlying ones."""
    return 1 / (1 + (phases / OUTLYING_PHASE) ** 16)


def is_trusted(trusted: tuple[int, ...], size: int) -> np.ndarray:
    """The trusted channels as a mask."""
    return np.isin(np.arange(size), trusted)


def fit_ramp(offsets: Array, weights: Array, trusted: tuple[int, ...]) -> Ramp:
    """The line passes through one trusted sensor, and is fitted to them alone if there are more."""
    mask = is_trusted(trusted, len(offsets)).astype(offsets.dtype)
    anchors = mask if trusted else weights
    weights = mask if len(trusted) > 1 else weights  # type: ignore[assignment]
    level = anchors / anchors.sum()
    pivot = (level * offsets).sum()
    arms = 2 * jnp.pi * (offsets - pivot)
    spread = (weights * arms**2).sum() + jnp.finfo(offsets.dtype).tiny
    return Ramp(weights * arms / spread, level, pivot)


def remove_ramp(phases: Array, offsets: Array, ramp: Ramp) -> tuple[Array, Array]:
    """The phases without the line, and the δ that the cosines gain in exchange."""
    shift = (ramp.slope * phases).sum()
    line = (ramp.level * phases).sum() + 2 * jnp.pi * (offsets - ramp.pivot) * shift
    return wrapped(phases - line), shift


def search_ramp(
    gains: Complex[Array, " n"], manifold: Manifold, trusted: tuple[int, ...]
) -> tuple[Float[Array, " n"], Float[Array, ""]]:
    """As `remove_ramp`, for gains whose ramp may be so steep that their phases wrap."""
    offsets = manifold.offsets
    units = unit_phasor(gains)
    middle = len(manifold.grid) // 2
    shifts = manifold.grid - manifold.grid[middle]
    undo = manifold.grid_steering.conj().T * manifold.grid_steering[:, middle]
    mask = is_trusted(trusted, len(units)).astype(offsets.dtype)
    references = unit_phasor(undo @ (units * mask if trusted else units))
    cosines = (undo * units * references.conj()[:, None]).real
    # Close to phase² / 4, and level beyond 150°. Trusted sensors at odds count for much more.
    costs = ((1 - cosines) * (3 - cosines) * (1 + 30 * mask)).sum(axis=1) / 4
    # Of ramps that fit equally well, as on a sparse lattice, the gentlest is taken.
    best = jnp.argmin(costs + 1e-3 * len(units) * jnp.abs(shifts))
    shift = shifts[best]
    phases = wrapped(jnp.angle(units * references[best].conj()) - 2 * jnp.pi * offsets * shift)
    ramp = fit_ramp(offsets, inlier_weights(phases), trusted)
    phases, rest = remove_ramp(phases, offsets, ramp)
    return phases, shift + rest


def ramp_variance(
    phases: Array, offsets: Array, weights: Array, trusted: tuple[int, ...]
) -> Float[Array, ""]:
    """The variance of δ, with the spread of the phase errors taken from the fitted ones."""
    if len(trusted) > 1:
        return jnp.zeros((), offsets.dtype)
    slope = fit_ramp(offsets, weights, trusted).slope
    # The line takes two degrees of freedom; two more give the variance of Student's t.
    freedom = jnp.maximum(weights.sum() - 4, 0.5)
    return (weights * phases**2).sum() / freedom * (slope**2 / (weights + 1e-6)).sum()
