"""Fisher scoring for a model whose order and free parameters are fixed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxdoa.core.loop import Run, choose, iterate
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import diagonal, rescale
from jaxdoa.estimators.auto.model import FREE_WAVEFORMS, Covariances, Model
from jaxdoa.estimators.auto.sensors import learn_spreads
from jaxdoa.estimators.inference.newton import Plan, ScoringState, at_rest, newton_step
from jaxdoa.estimators.inference.noise import pool_levels
from jaxdoa.estimators.inference.parameters import Parameters
from jaxdoa.estimators.inference.scoring import gradient, information, moments

# Of the power in a source's beam, at least this share is taken to be the source's.
_LEAST_SIGNAL = 0.05
# A step is taken back if the residual grows this many times. Less may be the prior's doing.
_WORSE = 1.5


class Iterate(NamedTuple):
    model: Model
    scoring: ScoringState


class _Guarded(NamedTuple):
    ahead: Iterate
    """Where the last step led. Nothing is yet known of it."""
    sound: Iterate
    """The last model that was found to fit, with the step that was taken from it."""
    misfit: Array


def fisher_scoring(
    covariances: Covariances,
    model: Model,
    manifold: Manifold,
    plan: Plan,
    tolerance: float | Array,
    max_steps: Array,
) -> Run[Iterate]:
    """Step until a step is short. One that leaves a far larger residual is taken half back."""

    def advance(state: _Guarded) -> tuple[_Guarded, Array]:
        ahead, sound, least = state
        following, change, residual = step(covariances, manifold, plan, ahead)
        misfit = (residual / model.levels).sum()
        is_sound = (misfit < _WORSE * least) & jnp.isfinite(change)
        halfway = jax.tree.map(lambda a, b: (a + b) / 2, sound.model.params, ahead.model.params)
        slower = sound.scoring._replace(rate=ahead.scoring.rate / 2)
        back = Iterate(sound.model._replace(params=halfway), slower)
        onward = _Guarded(following, Iterate(ahead.model, following.scoring), misfit)
        retreat = _Guarded(back, sound, least)
        return choose(is_sound, onward, retreat), jnp.where(is_sound, change, jnp.inf)

    start = Iterate(model, at_rest(model.params, plan))
    state = _Guarded(start, start, jnp.full_like(model.pooling, jnp.inf))
    run = iterate(advance, state, tolerance=tolerance, max_steps=max_steps)
    return Run(choose(run.converged, run.state.ahead, run.state.sound), *run[1:])


def step(
    covariances: Covariances, manifold: Manifold, plan: Plan, current: Iterate
) -> tuple[Iterate, Array, Array]:
    """With `plan.calibrate`, a step in all that the model allows.

    Without, a far cheaper one in the directions alone, by weighted least squares. Also returns
    the step's size, and each sensor's residual power before it.
    """
    model, scoring = current
    params, is_free = model.params, model.is_coherent if plan.calibrate else True
    q = model.posterior(manifold, is_free)
    m = moments(q, rescale(covariances.total - covariances.field, model.whitening))
    beams, noise = jnp.abs(diagonal(m.x_x)), diagonal(q.covariance)
    beams = jnp.where(params.present, beams + 1e-15, 1e-15)
    freedom = 1 - q.leverage
    residual = jnp.abs(m.residual_powers) + freedom * covariances.rounding(q) / model.levels
    # The least-squares steps leave the levels alone but for their common size.
    size = model.dispersion if plan.calibrate else residual.sum() / freedom.sum()
    signal = jnp.maximum(1 - (1 if plan.calibrate else size) * noise / beams, _LEAST_SIGNAL)

    slopes = manifold.phase_slopes(params.directions)
    residual_moment = m.r_x - jnp.where(is_free, q.filter @ m.x_x, q.filter)
    score = gradient(q.response, residual_moment, beams + noise, slopes)
    score = score._replace(log_powers=jnp.where(is_free, 0, score.log_powers))
    sources = is_free, rescale(m.x_x, jnp.sqrt(signal))
    fisher = information(q, slopes, plan.calibrate, sources)
    fisher = fisher[: scoring.score.size, : scoring.score.size]
    score, fisher = Parameters(*(x / size for x in score)), fisher * (1 / size)
    is_fitted = model.calibrates & ~model.is_smeared
    learnt = model.spreads if plan.calibrate else None
    scoring = scoring._replace(params=params)
    scoring = newton_step(scoring, score, fisher, manifold, plan, ~is_fitted, learnt)

    # Free waveforms have their powers measured, not stepped toward.
    measured = jnp.where(is_free & params.present, jnp.log(FREE_WAVEFORMS * beams * signal), 0)
    params = scoring.params._replace(log_powers=scoring.params.log_powers + measured)
    scoring = scoring._replace(
        params=params, variances=scoring.variances / jnp.where(is_free, signal, 1)
    )
    if not plan.calibrate:
        return (
            Iterate(model._replace(params=params), scoring),
            scoring.decrement,
            residual * model.levels,
        )

    # Fitting a sensor's gain uses up one of its snapshots.
    freedom *= jnp.maximum(plan.num_snapshots - scoring.shares * is_fitted, 0.1)
    residual *= model.levels
    levels = pool_levels(model.levels, plan.num_snapshots * residual, freedom, model.pooling)
    levels = jnp.maximum(levels, covariances.floor)
    spreads = choose(is_fitted, learn_spreads(scoring, model.spreads), model.spreads)
    change = scoring.decrement + (jnp.log(levels / model.levels) ** 2).mean()
    model = model._replace(params=params, levels=levels, spreads=spreads)
    return Iterate(model, scoring), change, residual
