"""The phase ramp: what blind calibration cannot see, and how the prior settles it.

Multiplying each gain by exp(j 2π x δ) and moving every cosine by -δ leaves the data as they were.
On a plane δ has two coordinates, and on any array the gains can take up one source's direction.
A common gain and a common phase are free in the same way. All three are chosen to make the
sensors' errors small, as a zero-mean prior asks, while trusted sensors keep a gain of 1.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.execution import stored
from jaxdoa.core.manifold import Directions, Manifold
from jaxdoa.core.matrices import add_diagonal, adjoint, diagonal, invert, unit_phasor

# A phase further out than this is a wiring fault, and says nothing about the ramp.
OUTLYING_PHASE = float(np.deg2rad(110))
_TIE_BREAK = 1e-5
# A fault on one channel in 30, with any phase, against an ordinary error of one radian's spread.
_FAULT_COST = float(np.log(30 * np.sqrt(2 * np.pi / np.exp(1))))
# The variance of the phases that a ramp leaves because it is tried only at grid points.
_GRID_SPREAD = 0.02


class Ramp(NamedTuple):
    """A least-squares line or plane through the phases, as weights on them."""

    slope: Float[Array, "*coordinates n"]
    """δ = slope · phases."""
    level: Float[Array, " n"]
    """The common phase is level · phases."""
    arms: Float[Array, "*coordinates n"]
    """The phases that a δ of 1 adds."""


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
    """The fit passes through one trusted sensor. If there are more, the rest only break ties."""
    mask = is_trusted(trusted, len(weights)).astype(weights.dtype)
    anchors = mask if trusted else weights
    level = anchors / anchors.sum()
    arms = 2 * jnp.pi * (offsets - (level * offsets).sum(axis=-1, keepdims=True))
    if len(trusted) > 1:
        weights = mask + _TIE_BREAK * weights
    rows = jnp.atleast_2d(arms)
    spread = (rows[:, None] * rows * weights).sum(axis=-1)
    inverse, _ = invert(add_diagonal(spread, 1e-7 * diagonal(spread).sum() + 1e-12))
    slope = (inverse[:, :, None] * rows * weights).sum(axis=1)
    return Ramp(slope.reshape(arms.shape), level, arms)


def remove_ramp(phases: Array, ramp: Ramp) -> tuple[Array, Float[Array, "*coordinates 1"]]:
    """The phases without the ramp, and the δ that the directions gain in exchange."""
    shift = (ramp.slope * phases).sum(axis=-1, keepdims=True)
    line = (ramp.level * phases).sum() + jnp.atleast_2d(ramp.arms * shift).sum(axis=0)
    return wrapped(phases - line), shift


def search_ramp(
    gains: Complex[Array, " n"],
    directions: Directions,
    manifold: Manifold,
    trusted: tuple[int, ...],
) -> tuple[Float[Array, " n"], Float[Array, "*coordinates 1"]]:
    """As `remove_ramp`, roughly, for gains whose ramp may be so steep that their phases wrap.

    It tries every ramp that puts the first source on a grid point.
    """
    first, mask = directions[..., :1], is_trusted(trusted, len(gains)).astype(directions.dtype)
    if not manifold.is_ideal or (not manifold.is_linear and directions.shape[-1] > 1):
        reference = (unit_phasor(gains) * (mask if trusted else 1)).sum()
        return jnp.angle(gains * reference.conj()), jnp.zeros_like(first)
    heard = stored(unit_phasor(gains) * manifold.steering(first)[:, 0])
    undo = adjoint(manifold.grid_steering)
    references = unit_phasor(undo @ (heard * mask if trusted else heard))
    cosines = (undo * heard * references.conj()[:, None]).real
    costs = _cost_of_phases(cosines, mask)
    # Of ramps that fit equally well, as on a sparse lattice, the gentlest is taken.
    best = jnp.argmin(costs + 1e-3 * len(gains) * manifold.distances(first, manifold.grid)[0])
    shift = manifold.wrap(manifold.grid[..., best, None] - first)
    moved = heard * (manifold.steering(first + shift)[:, 0]).conj()
    return jnp.angle(moved * (moved * (mask if trusted else 1)).sum().conj()), shift


def _cost_of_phases(cosines: Float[Array, "k n"], trusted: np.ndarray) -> Float[Array, " k"]:
    """-log p of each row, as Gaussian errors of the best-fitting spread and a few faults."""
    squares = (1 - cosines) * (3 - cosines)  # close to phase², with no arccosine
    inlying = cosines > float(np.cos(OUTLYING_PHASE))
    count = inlying.sum(axis=1).astype(cosines.dtype)
    spread = jnp.where(inlying, squares, 0).sum(axis=1) / jnp.maximum(count - 2, 1) + _GRID_SPREAD
    costs = count * (jnp.log(spread) / 2 - _FAULT_COST)
    return costs + 10 * (squares * trusted).sum(axis=1) if trusted.sum() > 1 else costs


def spread_of(errors: Array, offsets: Array, weights: Array, learnt: Array | None = None) -> Array:
    """The variance of one more sensor's error, given the fitted `errors` or a `learnt` variance."""
    # The ramp and the common phase take degrees of freedom; two more give Student's variance.
    freedom = jnp.maximum(jnp.minimum(3 * weights, 1).sum() - offsets.ndim - 1, 2.5)
    total = (weights * errors**2).sum(axis=-1) if learnt is None else learnt * freedom
    return total / (freedom - 2)


def ramp_variance(
    phases: Array,
    offsets: Array,
    weights: Array,
    trusted: tuple[int, ...],
    learnt: Array | None = None,
) -> Float[Array, "*coordinates"]:
    """The variance of δ. See `spread_of` for that of the phase errors."""
    if len(trusted) > offsets.ndim == 1:
        return jnp.zeros((), phases.dtype)
    slope = fit_ramp(offsets, weights, trusted).slope * ~is_trusted(trusted, len(phases))
    return spread_of(phases, offsets, weights, learnt) * (slope**2 / (weights + 1e-6)).sum(axis=-1)
