"""Updates of a wide-band model: a Newton step on what the bins share, and each bin's own update."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, diagonal, invert, phasor, squared
from jaxdoa.estimators import ramp
from jaxdoa.estimators.newton import Plan
from jaxdoa.estimators.refine import Reading
from jaxdoa.estimators.scoring import information
from jaxdoa.estimators.wideband.model import Bins, Model

_LONGEST_TURN_BEAMWIDTHS = 0.25
_LONGEST_ERROR_STEP = 0.7
_PINNED = 1e12
# Signal over noise in a beam. A source is never taken to be fainter in any bin.
_FAINTEST = 3e-3
# Delays that `align` tries, in turns of phase from one edge of the band to the other.
_TRIED_TURNS = tuple(k / 8 for k in range(-16, 17))


class Progress(NamedTuple):
    """The outcome of one step."""

    model: Model
    step: Float[Array, " parameters"]
    rate: Float[Array, ""]
    """The share of the full step that was taken."""
    decrement: Float[Array, ""]
    """The squared length of the full step, in standard errors."""
    variances: Float[Array, "*d z"]
    """Of the directions, with all that is unknown about the sensors."""
    held_variances: Float[Array, "*d z"]
    """The same if the sensors were known."""


def at_rest(model: Model, plan: Plan) -> Progress:
    """The state before the first step."""
    ones = jnp.ones_like(model.directions)
    step = jnp.zeros(ones.size + plan.calibrate * model.errors.size, ones.dtype)
    return Progress(model, step, ones.min(), ones.min(), ones, ones)


def advance(
    bins: Bins, manifold: Manifold, plan: Plan, released: Array, doubt: Array, last: Progress
) -> tuple[Progress, Array]:
    """One step, and how far the model still was from settling.

    Gains move only if `released`. The evidence is divided by `doubt` at the least.
    """
    model, count = last.model, last.model.directions.size
    readings = model.read(bins)
    slope, fisher = _pooled_score(readings, model, bins, plan, doubt)
    beamwidth = jnp.minimum(manifold.beamwidth, 1)
    prior, centre = jnp.full(count, beamwidth**-2), jnp.zeros(count, slope.dtype)
    held = diagonal(invert(add_diagonal(fisher[:count, :count], prior))[0])
    if plan.calibrate:
        slope, fisher, level = _without_common_gain(slope, fisher, count)
        free = released & ~ramp.is_trusted(plan.trusted, model.errors.shape[1])
        precisions = jnp.where(free, model.precisions, _PINNED)
        prior = jnp.concatenate([prior, precisions.ravel()])
        centre = jnp.concatenate([centre, model.errors.ravel()])
    rounding = 30 * jnp.finfo(fisher.dtype).eps * diagonal(fisher)
    covariance = invert(add_diagonal(fisher, prior + rounding))[0]
    total = slope - prior * centre
    step = covariance @ total
    decrement, variances = step @ total, diagonal(covariance)

    overshot = total @ last.step < -0.3 * last.rate * last.decrement
    rate = jnp.where(overshot, last.rate / 2, jnp.minimum(1.25 * last.rate, 1))
    # Directions and delays trade off, so they are slowed together.
    turn = jnp.abs(step[:count]).max() / (_LONGEST_TURN_BEAMWIDTHS * beamwidth)
    step *= rate / jnp.maximum(rate * turn, 1)
    directions = model.directions + step[:count].reshape(model.directions.shape)
    log_powers, power_change = _step_powers(readings, model, plan.length)
    levels = _pool_noise(readings.noise.levels)
    change = decrement + power_change + (jnp.log(levels / model.noise.levels) ** 2).mean()
    model = model._replace(
        directions=directions, log_powers=log_powers, noise=readings.noise._replace(levels=levels)
    )
    if plan.calibrate:
        moves = step[count:].reshape(3, -1)
        longest = jnp.abs(moves[1] - moves[2]).max() / _LONGEST_ERROR_STEP
        gains = moves[0].clip(-_LONGEST_ERROR_STEP, _LONGEST_ERROR_STEP)
        errors = model.errors + free * jnp.stack([gains, *(moves[1:] / jnp.maximum(longest, 1))])
        model = model._replace(
            errors=errors.at[1].set(ramp.wrapped(errors[1])),
            log_powers=log_powers - 2 * level @ gains,
        )
        determined = free * (1 - precisions * variances[count:].reshape(3, -1)).clip(0)
        spreads = model.with_spreads(determined).spreads
        change += released * (jnp.log(spreads / model.spreads) ** 2).sum()
        model = model._replace(spreads=jnp.where(released, spreads, model.spreads))
    shaped = (x[:count].reshape(directions.shape) for x in (variances, held))
    return Progress(model, step, rate, decrement, *shaped), change


def _pooled_score(
    readings: Reading, model: Model, bins: Bins, plan: Plan, doubt: Array
) -> tuple[Array, Array]:
    """The gradient and Fisher matrix of all the bins, by the directions and then the errors."""
    count, size = model.directions.size, model.errors.shape[1]

    def for_bin(manifold: Manifold, reading: Reading) -> tuple[Array, Array]:
        slopes = manifold.phase_slopes(model.directions)
        by = reading.slope if plan.calibrate else reading.slope[:2]
        slope = jnp.concatenate([part.ravel() for part in by])
        return slope, information(reading.posterior, slopes, plan.calibrate)

    slopes, fishers = jax.vmap(for_bin)(bins.data.manifold, readings)
    probed = slice(-size, None) if plan.calibrate else slice(count)
    curvatures = jax.vmap(diagonal)(fishers)[:, probed]
    weight = plan.length / jnp.maximum(
        _dispersion(slopes[:, probed], curvatures, plan.length), doubt
    )
    slope, fisher = slopes.sum(axis=0), fishers.sum(axis=0)
    if not plan.calibrate:
        return weight * slope[:count], weight * fisher[:count, :count]

    # A delay turns each bin's phase in proportion to its frequency.
    mixed = -(bins.relative[:, None, None] * fishers[:, probed]).sum(axis=0)
    lags = (bins.relative[:, None, None] ** 2 * fishers[:, probed, probed]).sum(axis=0)
    slope = jnp.concatenate([slope, -bins.relative @ slopes[:, probed]])
    fisher = jnp.block([[fisher, mixed.T], [mixed, lags]])
    kept = jnp.r_[:count, len(slope) - 3 * size : len(slope)]
    # Beyond this, rounding would drown the prior, which alone settles the ramp.
    most = 3e-3 / jnp.finfo(slope.dtype).eps
    weight /= jnp.maximum(weight * curvatures.sum(axis=0).max() / most, 1)
    return weight * slope[kept], weight * fisher[kept][:, kept]


def _dispersion(slopes: Float[Array, "b p"], curvatures: Float[Array, "b p"], length: int) -> Array:
    """How many times more the bins disagree than their noise explains.

    Echoes and further sources look like sensor errors that differ from bin to bin. Dividing the
    evidence by this keeps them out of the gains, and puts them into the standard errors.
    """
    curvatures = jnp.abs(curvatures) + 1e-12
    shares = curvatures / curvatures.sum(axis=0)
    scatter = length * ((slopes - shares * slopes.sum(axis=0)) ** 2).sum()
    return scatter / ((curvatures * (1 - shares)).sum() + 1e-3 * curvatures.sum())


def _without_common_gain(slope: Array, fisher: Array, count: int) -> tuple[Array, Array, Array]:
    """The score if the powers make up for the log-amplitudes' weighted mean, and those weights."""
    size = (len(slope) - count) // 3
    amplitudes = jnp.zeros_like(slope).at[count : count + size].set(1)
    level = amplitudes * (jnp.abs(diagonal(fisher)) + 1e-12)
    level /= level.sum()
    fisher -= jnp.outer(level, amplitudes @ fisher)
    fisher -= jnp.outer(fisher @ amplitudes, level)
    return slope - level * (amplitudes @ slope), fisher, level[count : count + size]


def _step_powers(readings: Reading, model: Model, length: int) -> tuple[Array, Array]:
    """Scoring in each bin, on the powers and not their logs, so that a faint one can return."""
    passed = jax.vmap(lambda x: add_diagonal(-x, 1.0))(readings.posterior.covariance)
    own = jnp.maximum(jax.vmap(diagonal)(passed), 1e-6)
    # Sources that overlap share the step.
    curvature = own * ((squared(passed) / own[:, None]).sum(axis=2) + _FAINTEST)
    beams = squared(readings.posterior.response).sum(axis=1)
    factors = (1 + readings.slope.log_powers / curvature).clip(0.2, 30)
    steps = jnp.where(model.present, jnp.log(jnp.maximum(factors, _FAINTEST / beams)), 0)
    return model.log_powers + steps, length * ((own * steps) ** 2).mean(axis=0).sum()


def _pool_noise(levels: Float[Array, "b n"]) -> Float[Array, "b n"]:
    """A level for each bin times one for each sensor, so that few snapshots are enough."""
    by_bin = jnp.exp(jnp.log(levels).mean(axis=1, keepdims=True))
    by_sensor = (levels / by_bin).mean(axis=0)
    return by_sensor * (levels / by_sensor).mean(axis=1, keepdims=True)


def align(model: Model, readings: Reading, bins: Bins, plan: Plan) -> Model:
    """Each sensor regressed on the fitted sources, for errors beyond the reach of a local step."""
    energy = plan.length * squared(readings.posterior.response).sum(axis=2)
    pull = jax.lax.complex(readings.slope.log_amplitudes, readings.slope.phases)
    turns = jnp.asarray(_TRIED_TURNS, energy.dtype)
    lags = 2 * jnp.pi * turns / (jnp.ptp(bins.relative) + 1e-12)
    sums = phasor(jnp.outer(lags, bins.relative - 1)) @ (energy + plan.length * pull / 2)
    fits = squared(sums) / energy.sum(axis=0)
    # A delay is taken only if it fits clearly better than none.
    best = jnp.argmax(jnp.where(turns[:, None] == 0, fits, fits / 1.5 - 8), axis=0)
    # The gains are drawn toward 1, which matters only for a sensor that hears almost nothing.
    factors = (jnp.take_along_axis(sums, best[None], 0)[0] + 4) / (energy.sum(axis=0) + 4)
    log_gains = jnp.log(squared(factors) + 1e-8) / 2
    errors = jnp.stack([log_gains, ramp.wrapped(jnp.angle(factors) + lags[best]), lags[best]])
    return model._replace(errors=errors * ~ramp.is_trusted(plan.trusted, len(factors)))
