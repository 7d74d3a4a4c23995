"""`auto` for one trial: where it starts, and what it reports."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdoa.core.errors import InputError
from jaxdoa.core.loop import iterate
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import adjoint, apart, squared
from jaxdoa.core.peaks import line_spectrum, ranks
from jaxdoa.core.result import Status
from jaxdoa.estimators.auto.field import field_shapes
from jaxdoa.estimators.auto.model import first_model
from jaxdoa.estimators.auto.rounds import Round, Rounds, Verdict
from jaxdoa.estimators.auto.rounds import Trial as EchoTrial
from jaxdoa.estimators.auto.significance import count_looks
from jaxdoa.estimators.auto.tails import gaussian_tails, weigh
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.newton import Plan, at_rest
from jaxdoa.estimators.noise import floor_of
from jaxdoa.estimators.uncertainty import with_calibration

_FEWEST_SNAPSHOTS_FOR_TAILS = 4
_SPARE_ROUNDS = 12
_DEBUG = 0
_UNEXPLAINED = 5.0


def default_slots(num_sensors: int) -> int:
    """How many sources are sought if the user does not say."""
    return min(num_sensors - 1, max(3, num_sensors // 2), 8)


def auto(
    trial: Trial,
    manifold: Manifold,
    num_sources: int | None,
    *,
    false_alarm: float = 0.01,
    max_sources: int = 0,
    trusted: tuple[int, ...] = (),
    tolerance: float = 0.1,
    waveforms: bool = False,
    weights: bool = False,
) -> Fit:
    """Find how many sources there are, and learn the sensors' errors and the noise's law.

    Args:
        num_sources: The most to report. If None, all that are found.
        false_alarm: The chance that noise alone is reported as a source.
        max_sources: The most to fit. By default half the sensors, but from 3 to 8.
        weights: Also return each sample's weight. The other options are those of `selfcal`.
    """
    size, length = manifold.num_sensors, trial.num_snapshots
    if max_sources >= size:
        raise InputError(f"max_sources must be below the {size} sensors, not {max_sources}.")
    slots = max_sources or max(default_slots(size), min((num_sources or 0) + 1, size - 1))
    slots = max(slots, num_sources or 0)
    fixed = lax.stop_gradient(trial)
    has_tails = len(trial.snapshots) > 0 and length >= _FEWEST_SNAPSHOTS_FOR_TAILS
    snapshots = apart(fixed.snapshots)
    rounds = Rounds(
        snapshots if has_tails else None,
        manifold,
        Plan(length, True, trusted),
        field_shapes(manifold),
        count_looks(manifold),
        -jnp.log(jnp.asarray(false_alarm, trial.levels.dtype)),
        tolerance,
        num_sources or 0,
    )
    start = _first_round(fixed, snapshots if has_tails else snapshots[:, :0, :0], rounds, slots)
    run = iterate(rounds.advance, start, tolerance=0, max_steps=slots + _SPARE_ROUNDS)
    fit = _as_fit(run.state, rounds, num_sources)
    model = run.state.model
    if waveforms or weights:
        whitening = model.whitening[:, None]
        cleaned = run.state.tails.cleaned if has_tails else snapshots
        x = adjoint(whitening * model.posterior(manifold, False).filter) @ lax.complex(*cleaned)
        if waveforms:
            fit = fit._replace(waveforms=jnp.exp(model.scene.log_powers / 2)[:, None] * x)
        if weights:
            response = model.scene.response(manifold)
            fit = fit._replace(weights=weigh(run.state.tails, snapshots, response, apart(x)))
    return _strongest(fit, num_sources)._replace(steps=run.state.steps + _DEBUG * run.steps)


def _first_round(trial: Trial, snapshots: Array, rounds: Rounds, slots: int) -> Round:
    model = first_model(trial.levels + floor_of(trial.levels), rounds.manifold, slots)
    scene, no, zero = model.scene, jnp.bool_(False), jnp.zeros_like(model.pooling)
    each = jnp.zeros_like(scene.log_powers)
    verdict = Verdict(each, zero, each, jnp.zeros(rounds.manifold.num_points, zero.dtype), no)
    return Round(
        model,
        at_rest(scene, rounds.plan),
        gaussian_tails(snapshots, trial.covariance),
        field=jnp.zeros_like(trial.covariance),
        field_kind=jnp.int32(0),
        is_searching=~no,
        trial=EchoTrial(no, zero, zero, model),
        bar=rounds.threshold,
        verdict=verdict,
        steps=jnp.int32(0),
    )


def _as_fit(last: Round, rounds: Rounds, num_sources: int | None) -> Fit:
    model, verdict, manifold = last.model, last.verdict, rounds.manifold
    scene, powers = model.scene, jnp.exp(model.scene.log_powers)
    valid = scene.present & (verdict.surprises > rounds.threshold - 1)
    valid &= manifold.in_sector(scene.directions)
    unmodelled = verdict.wants_more | (verdict.misfit > _UNEXPLAINED)
    if num_sources:
        unmodelled |= valid.sum() > num_sources
    fit = Fit(
        scene.directions,
        last.move.variances * verdict.inflation * last.tails.inflation,
        powers,
        model.levels,
        jnp.maximum(line_spectrum(scene.directions, powers, manifold), verdict.spectrum),
        valid,
        status=int(Status.UNMODELLED) * unmodelled,
        dof=last.tails.dof,
        gain_spread=model.spreads.amplitude * model.calibrates,
        phase_spread=model.spreads.phase * model.calibrates,
        rejected=last.tails.rejected,
        diffuse=jnp.sqrt(squared(last.field).max(axis=1)).mean() / model.levels.mean(),
        misfit=verdict.misfit,
        expects_all=num_sources is not None,
    )
    spreads = jax.tree.map(lambda x: jnp.where(model.calibrates, x, 1e-6), model.spreads)
    move = last.move._replace(scene=scene)
    return with_calibration(fit, move, manifold, rounds.plan.trusted, spreads)


def _strongest(fit: Fit, count: int | None) -> Fit:
    """Only `count` slots, which go to the strongest valid sources."""
    if count is None:
        return fit
    kept = ranks(jnp.where(fit.valid, fit.powers, -1)) == jnp.arange(count)[:, None]

    def pick(values: Array) -> Array:
        return jnp.where(kept, values[..., None, :], 0).sum(axis=-1)

    return fit._replace(
        directions=pick(fit.directions),
        variances=pick(fit.variances),
        powers=pick(fit.powers),
        valid=(kept & fit.valid).any(axis=1),
        waveforms=None if fit.waveforms is None else pick(fit.waveforms.T).T,
    )
