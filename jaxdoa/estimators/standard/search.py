"""Minima of a quadratic form aᴴ X a over directions: found on the grid, then polished off it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.loop import iterate
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.peaks import highest_peaks, neighbours

Form = Callable[[Complex[Array, "n m"]], Complex[Array, "n m"]]
"""Multiplies columns by the Hermitian matrix X."""

# In beamwidths. Newton's method squares its error, so far less than the last step is left.
_LAST_STEP = 3e-4
_SAME_DIRECTION = 3e-3
_LONGEST_STEP = 0.125
_MAX_STEPS = 30


class Minima(NamedTuple):
    directions: Float[Array, " z"]
    values: Float[Array, " z"]


def within_grid(directions: Array, manifold: Manifold) -> Array:
    """Directions held to the sector that is searched."""
    if manifold.wraps:
        return manifold.in_sight(directions)
    return jnp.clip(directions, manifold.grid[-1], manifold.grid[0])


def polish(form: Form, manifold: Manifold, starts: Float[Array, " z"]) -> Minima:
    """Newton's method from each start. A step's limit halves whenever the direction turns back."""
    count, beamwidth = len(starts), manifold.beamwidth

    def step(state: tuple[Minima, Array, Array]) -> tuple[tuple[Minima, Array, Array], Array]:
        (directions, _), last, limit = state
        steering, slopes = manifold.steering(directions), manifold.phase_slopes(directions)
        columns = jnp.concatenate([steering, slopes * steering], axis=1)
        image = form(columns)
        terms = steering.conj() * image[:, :count]
        bends = (columns.conj() * image).real[:, count:]
        gradient = (slopes * terms.imag).sum(axis=0)
        curvature = (bends - slopes**2 * terms.real).sum(axis=0)
        limit = jnp.where(gradient * last > 0, limit / 2, limit)
        newton = jnp.where(curvature > 0, -gradient / curvature, -jnp.sign(gradient) * limit)
        move = jnp.clip(newton, -limit, limit)
        moved = Minima(within_grid(directions + move, manifold), terms.real.sum(axis=0))
        return (moved, move, limit), jnp.abs(moved.directions - directions).max() / beamwidth

    zeros = jnp.zeros_like(starts)
    start = (Minima(starts, zeros), zeros, zeros + _LONGEST_STEP * beamwidth)
    return iterate(step, start, tolerance=_LAST_STEP, max_steps=_MAX_STEPS).state[0]


def coincide(directions: Float[Array, " z"], manifold: Manifold) -> Bool[Array, "z z"]:
    """Which pairs of directions are the same one."""
    gaps = manifold.in_sight(directions[:, None] - directions)
    return jnp.abs(gaps) < _SAME_DIRECTION * manifold.beamwidth


def lowest(costs: Float[Array, " m"], values: Array, count: int) -> tuple[Array, Array]:
    """The `count` values of least cost, in order, and whether each cost is finite."""
    position = jnp.arange(len(costs))
    tied_before = (costs == costs[:, None]) & (position < position[:, None])
    rank = ((costs < costs[:, None]) | tied_before).sum(axis=1)
    chosen = (rank == jnp.arange(count)[:, None]) & jnp.isfinite(costs)
    return jnp.where(chosen, values, 0).sum(axis=1), chosen.any(axis=1)


def deepest_nulls(
    form: Form, on_grid: Float[Array, " k"], manifold: Manifold, count: int
) -> tuple[Float[Array, " z"], Bool[Array, " z"]]:
    """The `count` lowest minima, lowest first, and which of them exist.

    Nulls can be much narrower than the grid's step, so one dip on the grid may hide two of them.
    Each dip is therefore descended from both sides.
    """
    dips = highest_peaks(-on_grid, manifold, count)
    sides = neighbours(manifold.grid, manifold, jnp.nan)
    starts = jnp.concatenate([jnp.where(jnp.isnan(s), manifold.grid, s)[dips.index] for s in sides])
    directions, values = polish(form, manifold, starts)
    found = jnp.tile(dips.found, 2)
    repeated = jnp.tril(coincide(directions, manifold) & found, -1).any(axis=1)
    return lowest(jnp.where(found & ~repeated, values, jnp.inf), directions, count)
