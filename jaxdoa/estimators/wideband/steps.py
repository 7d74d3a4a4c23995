"""Updates of a wide-band model: a Newton step on what the bins share, and each bin's own update."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, diagonal, invert, squared
from jaxdoa.estimators.inference import ramp
from jaxdoa.estimators.inference.e_step import Statistics
from jaxdoa.estimators.inference.newton import Plan, next_rate
from jaxdoa.estimators.inference.scoring import information
from jaxdoa.estimators.wideband.model import BandModel, Bins

_LONGEST_TURN_BEAMWIDTHS = 0.25
_LONGEST_ERROR_STEP = 0.7
_PINNED = 1e12
_LARGEST_ELIMINATED = 160
# That of a prior on each log-power, which keeps a faint bin out of the directions' step.
_POWER_PRECISION = 1.0
# Signal over noise in a beam. A source is never taken to be fainter in any bin.
_FAINTEST = 3e-3


class Variances(NamedTuple):
    """What the data and the prior leave open."""

    directions: Float[Array, "*d z"]
    held: Float[Array, "*d z"]
    """Of the directions, if the sensors were known."""
    errors: Float[Array, "3 n"]
    """Of the log-amplitudes, the whole phases at the reference, and the delays. 0 if held."""


class _FullStep(NamedTuple):
    step: Float[Array, " parameters"]
    score: Float[Array, " parameters"]
    level: Float[Array, " n"]
    """The weights of the common gain, which the powers make up for."""
    spreads: Float[Array, "3 1"]
    variances: Variances


class Progress(NamedTuple):
    """The outcome of one step."""

    model: BandModel
    score: Float[Array, " parameters"]
    rate: Float[Array, ""]
    """The share of the full step that was taken."""
    decrement: Float[Array, ""]
    """The squared length of the full step, in standard errors."""
    variances: Variances


def at_rest(model: BandModel, plan: Plan) -> Progress:
    """The state before the first step."""
    ones = jnp.ones_like(model.directions)
    score = jnp.zeros(ones.size + model.errors.size, ones.dtype)
    return Progress(model, score, ones.min(), ones.min(), Variances(ones, ones, model.errors))


def advance(
    bins: Bins, manifold: Manifold, plan: Plan, released: Array, doubt: Array, last: Progress
) -> tuple[tuple[Progress, Statistics], Array]:
    """One step, the statistics that it was taken from, and how far the model was from settling.

    Gains move only if `released`. The evidence is divided by `doubt` at the least.
    """
    model, count = last.model, last.model.directions.size
    bin_stats, beamwidth = model.e_step(bins), jnp.minimum(manifold.beamwidth, 1)
    score = partial(_pooled_score, bin_stats, model, bins, doubt)
    full = _step_of_directions(*score(replace(plan, calibrate=False)), model, beamwidth)
    if plan.calibrate:

        def with_sensors(held: _FullStep) -> _FullStep:
            return _step_of_all(*score(plan), model, beamwidth, plan, held)

        full = lax.cond(released, with_sensors, lambda held: held, full)
    decrement = full.step @ full.score
    rate = next_rate(full.step @ last.score, last.rate, last.decrement)
    # Directions and delays trade off, so they are slowed together.
    turn = jnp.abs(full.step[:count]).max() / (_LONGEST_TURN_BEAMWIDTHS * beamwidth)
    step = full.step * rate / jnp.maximum(rate * turn, 1)

    log_powers, power_change = _step_powers(bin_stats, model, plan.num_snapshots)
    levels = _pool_noise(bin_stats.noise.levels)
    change = decrement + power_change + (jnp.log(levels / model.noise.levels) ** 2).mean()
    change += (jnp.log(full.spreads / model.spreads) ** 2).sum()
    moves = step[count:].reshape(3, -1)
    longest = jnp.abs(moves[1] - moves[2]).max() / _LONGEST_ERROR_STEP
    gains = moves[0].clip(-_LONGEST_ERROR_STEP, _LONGEST_ERROR_STEP)
    free = ~ramp.is_trusted(plan.trusted, len(gains))
    errors = model.errors + free * jnp.stack([gains, *(moves[1:] / jnp.maximum(longest, 1))])
    model = model._replace(
        directions=model.directions + step[:count].reshape(model.directions.shape),
        log_powers=log_powers - 2 * full.level @ gains,
        errors=errors.at[1].set(ramp.wrapped(errors[1])),
        spreads=full.spreads,
        noise=bin_stats.noise._replace(levels=levels),
    )
    return (Progress(model, full.score, rate, decrement, full.variances), bin_stats), change


def _step_of_directions(
    score: Array, fisher: Array, model: BandModel, beamwidth: Array
) -> _FullStep:
    """Newton's step with the sensors held."""
    covariance, zeros = _covariance(fisher, beamwidth**-2), jnp.zeros_like(model.errors)
    held = diagonal(covariance).reshape(model.directions.shape)
    step, score = (jnp.append(x, zeros) for x in (covariance @ score, score))
    return _FullStep(step, score, zeros[0], model.spreads, Variances(held, held, zeros))


def _step_of_all(
    score: Array, fisher: Array, model: BandModel, beamwidth: Array, plan: Plan, held: _FullStep
) -> _FullStep:
    """Newton's step on the directions and the sensors' errors together."""
    count, shape = model.directions.size, model.directions.shape
    score, fisher, level = _without_common_gain(score, fisher, count)
    free = ~ramp.is_trusted(plan.trusted, model.errors.shape[1])
    precisions = jnp.where(free, model.precisions, _PINNED)
    covariance = _covariance(fisher, jnp.append(jnp.full(count, beamwidth**-2), precisions))
    score = score.at[count:].add(-(precisions * model.errors).ravel())
    step, spread = covariance @ score, diagonal(covariance)
    errors, size = spread[count:].reshape(3, -1), len(level)
    moved = model._replace(errors=model.errors + step[count:].reshape(3, -1).clip(-1, 1))
    spreads = moved.with_spreads(free * (1 - precisions * errors).clip(0)).spreads
    mixed = diagonal(covariance[-size:, -2 * size : -size])
    errors = errors.at[1].add(errors[2] - 2 * mixed)
    variances = Variances(spread[:count].reshape(shape), held.variances.held, errors)
    return _FullStep(step, score, level, spreads, variances)


def _covariance(fisher: Array, prior: Array) -> Array:
    system = add_diagonal(fisher, prior + 30 * jnp.finfo(fisher.dtype).eps * diagonal(fisher))
    # LAPACK's threads would spin on the core that is reading the next frame.
    return invert(system, eliminate=len(system) <= _LARGEST_ELIMINATED)[0]


def _pooled_score(
    bin_stats: Statistics, model: BandModel, bins: Bins, doubt: Array, plan: Plan
) -> tuple[Array, Array]:
    """The gradient and Fisher matrix of all the bins, by the directions and then the errors."""
    count, size = model.directions.size, model.errors.shape[1]

    def for_bin(manifold: Manifold, stats: Statistics) -> tuple[Array, Array]:
        slopes = manifold.phase_slopes(model.directions)
        by = stats.score if plan.calibrate else stats.score[:2]
        score = jnp.concatenate([part.ravel() for part in by])
        # A source that is louder than it is thought to be curves the likelihood that much more.
        louder = 1 + stats.score.log_powers.max().clip(0)
        fisher = louder * information(stats.posterior, slopes, plan.calibrate)
        # The bin's powers are unknown too, and a close pair's trade off with its directions.
        own = slice(count, count + len(model.present))
        curvatures = (
            fisher[own, own].sum(axis=1, keepdims=True) + _POWER_PRECISION / plan.num_snapshots
        )
        follow = fisher[own] / curvatures
        return score - score[own] @ follow, fisher - fisher[own].T @ follow

    slopes, fishers = jax.vmap(for_bin)(bins.data.manifold, bin_stats)
    probed = slice(-size, None) if plan.calibrate else slice(count)
    curvatures = jax.vmap(diagonal)(fishers)[:, probed]
    weight = plan.num_snapshots / jnp.maximum(
        _dispersion(slopes[:, probed], curvatures, plan.num_snapshots), doubt
    )
    score = slopes.sum(axis=0)
    if not plan.calibrate:
        return weight * score[:count], weight * fishers.sum(axis=0)[:count, :count]

    # A delay turns each bin's phase in proportion to its frequency.
    fisher, once, twice = jnp.tensordot((-bins.relative) ** np.arange(3)[:, None], fishers, 1)
    score = jnp.concatenate([score, -bins.relative @ slopes[:, probed]])
    fisher = jnp.block([[fisher, once[probed].T], [once[probed], twice[probed, probed]]])
    kept = jnp.r_[:count, len(score) - 3 * size : len(score)]
    # Beyond this, rounding would drown the prior, which alone settles the ramp.
    most = 3e-3 / jnp.finfo(score.dtype).eps
    weight /= jnp.maximum(weight * curvatures.sum(axis=0).max() / most, 1)
    return weight * score[kept], weight * fisher[kept][:, kept]


def _dispersion(
    slopes: Float[Array, "b p"], curvatures: Float[Array, "b p"], num_snapshots: int
) -> Array:
    """How many times more the bins disagree than their noise explains.

    Echoes and further sources look like sensor errors that differ from bin to bin. Dividing the
    evidence by this keeps them out of the gains, and puts them into the standard errors.
    """
    curvatures = jnp.abs(curvatures) + 1e-12
    shares = curvatures / curvatures.sum(axis=0)
    scatter = num_snapshots * ((slopes - shares * slopes.sum(axis=0)) ** 2).sum()
    return scatter / ((curvatures * (1 - shares)).sum() + 1e-3 * curvatures.sum())


def _without_common_gain(score: Array, fisher: Array, count: int) -> tuple[Array, Array, Array]:
    """The score if the powers make up for the log-amplitudes' weighted mean, and those weights."""
    size = (len(score) - count) // 3
    amplitudes = jnp.zeros_like(score).at[count : count + size].set(1)
    level = amplitudes * (jnp.abs(diagonal(fisher)) + 1e-12)
    level /= level.sum()
    fisher -= jnp.outer(level, amplitudes @ fisher)
    fisher -= jnp.outer(fisher @ amplitudes, level)
    return score - level * (amplitudes @ score), fisher, level[count : count + size]


def _step_powers(
    bin_stats: Statistics, model: BandModel, num_snapshots: int
) -> tuple[Array, Array]:
    """Scoring in each bin, on the powers and not their logs, so that a faint one can return."""
    passed = jax.vmap(lambda x: add_diagonal(-x, 1.0))(bin_stats.posterior.covariance)
    own = jnp.maximum(jax.vmap(diagonal)(passed), 1e-6)
    # Sources that overlap share the step.
    curvature = own * ((squared(passed) / own[:, None]).sum(axis=2) + _FAINTEST)
    beams = squared(bin_stats.posterior.response).sum(axis=1)
    factors = (1 + bin_stats.score.log_powers / curvature).clip(0.2, 30)
    steps = jnp.where(model.present, jnp.log(jnp.maximum(factors, _FAINTEST / beams)), 0)
    return model.log_powers + steps, num_snapshots * ((own * steps) ** 2).mean(axis=0).sum()


def _pool_noise(levels: Float[Array, "b n"]) -> Float[Array, "b n"]:
    """A level for each bin times one for each sensor, so that few snapshots are enough."""
    by_bin = jnp.exp(jnp.log(levels).mean(axis=1, keepdims=True))
    by_sensor = (levels / by_bin).mean(axis=0)
    return by_sensor * (levels / by_sensor).mean(axis=1, keepdims=True)
