"""Minima of a quadratic form aᴴ X a over directions: found on the grid, then polished off it."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.loop import iterate
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.peaks import highest_peaks, ranks, vertices

Form = Callable[[Complex[Array, "n m"]], Complex[Array, "n m"]]
"""Multiplies columns by the Hermitian matrix X."""

# These four are in beamwidths. Newton's method squares its error, so the last step leaves none.
_LAST_STEP = 3e-4
_SAME_DIRECTION = 3e-3
_LONGEST_STEP = 1 / 16
_DETOURS = (0, 0.3, -0.3, 0.15, -0.15, 0.07, -0.07)

_MAX_STEPS = 40
_DEEP_SHARE_OF_MEAN = 0.1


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
    gaps = manifold.wrap(directions[:, None] - directions)
    return jnp.abs(gaps) < _SAME_DIRECTION * manifold.beamwidth


def lowest(candidates: Minima, count: int) -> Minima:
    """The `count` candidates of least value, in order, without sorting."""
    chosen = ranks(-candidates.values) == jnp.arange(count)[:, None]
    return Minima(*(jnp.where(chosen, x, 0).sum(axis=1) for x in candidates))


def deepest_nulls(
    form: Form, on_grid: Float[Array, " k"], manifold: Manifold, count: int
) -> tuple[Float[Array, " z"], Bool[Array, " z"]]:
    """The `count` lowest minima, lowest first, and which of them exist.

    Nulls can be much narrower than the grid's step, so one dip on the grid may hide several. Then
    a sidelobe takes a source's place. While any null is that shallow, the search starts again from
    beside those it has, and keeps the deepest of old and new.
    """
    detours = jnp.asarray(_DETOURS, on_grid.dtype) * manifold.beamwidth
    deep = _DEEP_SHARE_OF_MEAN * on_grid.mean()

    def search(state: tuple[Minima, Array]) -> tuple[tuple[Minima, Array], Array]:
        old, turn = state
        new = polish(form, manifold, within_grid(old.directions + detours[turn], manifold))
        directions, values = (jnp.concatenate(pair) for pair in zip(old, new, strict=True))
        same = coincide(directions, manifold) & jnp.isfinite(values)
        values = jnp.where(jnp.tril(same, -1).any(axis=1), jnp.inf, values)
        best = lowest(Minima(directions, values), count)
        return (best, turn + 1), best.values.max() - deep

    dips = highest_peaks(-on_grid, manifold, count)
    start = Minima(vertices(on_grid, manifold, dips.index), jnp.full(count, jnp.inf, on_grid.dtype))
    best, _ = iterate(search, (start, jnp.int32(0)), tolerance=0, max_steps=len(_DETOURS)).state
    return best.directions, jnp.isfinite(best.values)
