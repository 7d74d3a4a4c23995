"""Stochastic maximum likelihood with a full source covariance, so sources may be coherent.

The source covariance and the noise have closed forms for given directions, which leaves only the
directions to search. Each source in turn is placed on the grid where it adds most to the others,
and then all move together by Fisher scoring.
"""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.loop import Run, choose, fixed_point, iterate
from jaxdoa.core.manifold import Directions, Manifold
from jaxdoa.core.matrices import add_diagonal, adjoint, diagonal, squared
from jaxdoa.core.peaks import highest_peaks
from jaxdoa.core.result import Status
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.standard.eigen import hermitian_eigen
from jaxdoa.estimators.standard.search import form_of, polish, spare_starts
from jaxdoa.estimators.standard.sources import bound_of, describe, project, score_and_fisher, span
from jaxdoa.estimators.standard.subspace import rounding_level

# Scoring ends when its steps are this share of a standard error.
_LAST_STEP = 0.02
_LONGEST_STEP_IN_BEAMWIDTHS = 0.25
# A grid point with less than this share of its power outside the other sources is one of them.
_LEAST_NEW_POWER = 1e-3
# A source moves elsewhere only if that raises the log-likelihood of all snapshots by this much.
_WORTHWHILE_GAIN = 0.05
_MAX_SWEEPS = 5
# Sources are fitted wherever they are, but of two directions alike, the one in the sector wins.
_SHARE_OUTSIDE_SECTOR = 0.8


class _Point(NamedTuple):
    """Directions, with the cost there and the way down from there."""

    directions: Directions
    cost: Float[Array, ""]
    """Minus the log-likelihood of all snapshots, up to a constant."""
    blur: Float[Array, ""]
    """How far rounding may have moved the cost."""
    step: Directions
    std: Directions


class _Descent(NamedTuple):
    best: _Point
    present: Bool[Array, " z"]
    converged: Array
    steps: Array
    turn: Array
    settled: Array | int
    """How many sources in a row are where they should be."""


def ml(trial: Trial, manifold: Manifold, num_sources: int, *, max_steps: int = 50) -> Fit:
    """Place each source in turn until a whole sweep gains nothing. One that never gains is absent.

    `max_steps` limits the scoring after each placement.
    """
    sources, fixed = jnp.arange(num_sources), lax.stop_gradient(trial)

    def place(search: _Descent) -> tuple[_Descent, Array]:
        best, moving = search.best, sources == search.turn % num_sources
        others, present = search.present & ~moving, search.present | moving
        newcomer = _best_addition(fixed.covariance, manifold, best.directions, others)
        starts = jnp.where(moving, newcomer, best.directions)
        run = _refine(fixed, manifold, starts, present, max_steps)
        better = best.cost - run.state.cost > _WORTHWHILE_GAIN + best.blur + run.state.blur
        search = search._replace(steps=search.steps + run.steps, turn=search.turn + 1)
        moved = search._replace(best=run.state, present=present, converged=run.converged, settled=1)
        search = choose(better, moved, search._replace(settled=search.settled + 1))
        return search, jnp.asarray(num_sources - search.settled)

    shape = (*manifold.grid.shape[:-1], num_sources)
    nowhere, zero = _unevaluated(jnp.zeros(shape, manifold.grid.dtype)), jnp.int32(0)
    start = _Descent(nowhere, sources < 0, jnp.bool_(True), zero, zero, zero)
    search = iterate(place, start, tolerance=0, max_steps=_MAX_SWEEPS * num_sources).state
    directions = fixed_point(_plain_step, search.best.directions, (trial, manifold, search.present))
    fit = describe(trial, manifold, directions, search.present)
    status = jnp.where(search.converged, Status.OK, Status.MAX_STEPS)
    return fit._replace(steps=search.steps, status=status)


def _plain_step(directions: Directions, data: tuple[Trial, Manifold, Array]) -> Directions:
    trial, manifold, present = data
    return manifold.advance(directions, _evaluate(trial, manifold, directions, present).step)


def _unevaluated(directions: Directions) -> _Point:
    """A point that any evaluated one improves on."""
    zeros, zero = jnp.zeros_like(directions), jnp.zeros((), directions.dtype)
    return _Point(directions, cost=zero + jnp.inf, blur=zero, step=zeros, std=zeros + 1)


def _best_addition(
    covariance: Complex[Array, "n n"],
    manifold: Manifold,
    directions: Directions,
    present: Bool[Array, " z"],
) -> Directions:
    """The direction that takes the most power from what the `present` sources leave."""
    _, basis = span(manifold, directions, present)
    projector = add_diagonal(-basis @ adjoint(basis), 1.0)
    rest = covariance - basis @ (adjoint(basis) @ covariance)
    rest -= (rest @ basis) @ adjoint(basis)
    least = _LEAST_NEW_POWER * manifold.num_sensors
    taken = manifold.scan(rest) / jnp.maximum(manifold.scan(projector), least)
    favour = jnp.where(manifold.in_sector(manifold.grid), 1, _SHARE_OUTSIDE_SECTOR)
    count = 1 + spare_starts(manifold)
    peaks = highest_peaks(taken, replace(manifold, sector=None), count, taken * favour).index
    if count > 1:
        tops = polish(form_of(-rest), manifold, manifold.grid[:, peaks])
        inside = squared(adjoint(basis) @ manifold.steering(tops.directions)).sum(axis=0)
        heights = -tops.values / jnp.maximum(manifold.num_sensors - inside, least)
        heights = jnp.maximum(heights, taken[peaks]) * jnp.broadcast_to(favour, taken.shape)[peaks]
        peaks = peaks[heights.argmax(keepdims=True)]
    # Not the peak's top: for a pair that is not yet split, that is the other source itself.
    return manifold.grid[..., peaks]


def _refine(
    trial: Trial,
    manifold: Manifold,
    directions: Directions,
    present: Bool[Array, " z"],
    max_steps: int,
) -> Run[_Point]:
    """Fisher scoring, with steps that halve once they raise the cost or turn back uphill."""

    def step(state: tuple[_Point, Array]) -> tuple[tuple[_Point, Array], Array]:
        point, share = state
        moved = manifold.advance(point.directions, share * point.step)
        tried = _evaluate(trial, manifold, moved, present)
        gain = point.cost - tried.cost
        # Where rounding hides the gain, the slopes at both ends of the step still tell.
        overshot = jnp.vdot(tried.step + point.step / 2, point.step / point.std**2) < 0
        accepted = (gain > point.blur) | ((gain >= -point.blur) & ~overshot)
        point = choose(accepted, tried, point)
        share = jnp.where(accepted, jnp.minimum(1.25 * share, 1), share / 2)
        return (point, share), share * jnp.abs(point.step / point.std).max()

    start = (_unevaluated(directions), jnp.ones((), directions.dtype))
    run = iterate(step, start, tolerance=_LAST_STEP, max_steps=max_steps)
    return Run(run.state[0], run.steps, run.change, run.converged)


def _evaluate(
    trial: Trial, manifold: Manifold, directions: Directions, present: Bool[Array, " z"]
) -> _Point:
    """The likelihood at its best noise and positive semidefinite source covariance."""
    size, num_snapshots = manifold.num_sensors, trial.num_snapshots
    seen = project(trial.covariance, manifold, directions, present)
    levels, vectors = hermitian_eigen(seen.inner)
    rounding = rounding_level(trial.covariance)
    noise = _noise_level(levels, diagonal(trial.covariance).sum(), size, rounding)
    levels = jnp.maximum(levels, noise)
    cost = num_snapshots * (jnp.log(levels).sum() + (size - len(levels)) * jnp.log(noise))

    beams = (vectors * (1 - noise / levels)) @ adjoint(vectors) @ seen.unmix
    score, fisher = score_and_fisher(seen, beams, num_snapshots / noise)
    if directions.ndim == 1 and not manifold.wraps:
        # A source pressed against the grid's end stays, and the others move as if it must.
        free = directions != jnp.where(score <= 0, *manifold.grid_ends)
        score, fisher = score * free, fisher * (free[:, None] & free)
    bound, lengths = bound_of(fisher, manifold), manifold.unit_lengths(directions)
    step = (bound @ score).reshape(directions.shape) * lengths
    longest = _LONGEST_STEP_IN_BEAMWIDTHS * manifold.beamwidth
    step *= longest / jnp.maximum(jnp.abs(step).max(), longest)
    # No step can be finer than the rounding of a direction.
    std = jnp.sqrt(diagonal(bound)).reshape(step.shape) * lengths
    std += jnp.finfo(step.dtype).eps / _LAST_STEP
    return _Point(directions, cost, num_snapshots * rounding / noise, step, std)


def _noise_level(
    levels: Float[Array, " z"], total: Array, size: int, rounding: Array
) -> Float[Array, ""]:
    """The mean power outside the sources, counting any of their `levels` below it as noise."""
    is_signal = levels >= levels[:, None]
    outside = jnp.maximum(total - (is_signal * levels).sum(axis=1), rounding)
    return jnp.minimum((outside / (size - is_signal.sum(axis=1))).min(), total / size)
