"""`auto` for one trial: its options, and what it reports."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdoa.core.errors import InputError
from jaxdoa.core.loop import choose, fixed_point, iterate
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import apart, squared, together
from jaxdoa.core.peaks import line_spectrum, ranks
from jaxdoa.core.result import Status
from jaxdoa.estimators.auto import climb, tails
from jaxdoa.estimators.auto.field import field_shapes
from jaxdoa.estimators.auto.model import loaded
from jaxdoa.estimators.auto.rounds import HYSTERESIS, Round, Rounds
from jaxdoa.estimators.auto.significance import set_standard
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.newton import Plan, at_rest
from jaxdoa.estimators.scene import with_gains
from jaxdoa.estimators.thresholds import FALSE_ALARM, UNEXPLAINED, default_slots
from jaxdoa.estimators.uncertainty import with_calibration

# With fewer, each sensor's own noise level is the model of impulses.
_FEWEST_SNAPSHOTS_FOR_TAILS = 4
_SPARE_ROUNDS = 8


def auto(
    trial: Trial,
    manifold: Manifold,
    num_sources: int | None,
    *,
    false_alarm: float = FALSE_ALARM,
    max_sources: int = 0,
    trusted: tuple[int, ...] = (),
    tolerance: float = 0.1,
    max_steps: int = 400,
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
    size, length, wanted = manifold.num_sensors, trial.num_snapshots, num_sources or 0
    if max_sources >= size:
        raise InputError(f"max_sources must be below the {size} sensors, not {max_sources}.")
    if weights and not len(trial.snapshots):
        raise InputError("weights=True needs the snapshots themselves: call jaxdoa.estimate.")
    slots = max(
        max_sources or max(default_slots(size, fewest=3), min(wanted + 1, size - 1)), wanted
    )
    has_tails = len(trial.snapshots) > 0 and length >= _FEWEST_SNAPSHOTS_FOR_TAILS
    snapshots, plan = apart(trial.snapshots), Plan(length, True, trusted)
    raw = tails.gaussian_tails(snapshots, trial.covariance)
    fixed = lax.stop_gradient(raw)
    rounds = Rounds(
        fixed.cleaned if has_tails else None,
        manifold,
        plan,
        field_shapes(manifold),
        set_standard(manifold, false_alarm),
        tolerance,
        max_steps,
        wanted,
    )
    start, most = rounds.first(fixed, slots), 2 * slots + _SPARE_ROUNDS
    run = iterate(rounds.advance, start, tolerance=0, max_steps=most)
    model, scene = run.state.model, run.state.model.scene
    # Large phase errors can lead the search to a sidelobe, which leaves a steep ramp in the gains.
    levelled = with_gains(scene, scene.gains, manifold, trusted, spreads=model.spreads)
    model = model._replace(scene=choose(model.calibrates, levelled, scene))
    last = _with_derivative(run.state._replace(model=model), raw, manifold, plan, has_tails)
    fit = _as_fit(last, rounds, num_sources)
    if waveforms or weights:
        x, scene = tails.source_means(last.tails, last.model, manifold), last.model.scene
        if waveforms:
            fit = fit._replace(waveforms=jnp.exp(scene.log_powers / 2)[:, None] * together(x))
        if weights:
            fit = fit._replace(
                weights=tails.weigh(last.tails, snapshots, scene.response(manifold), x)
            )
    return _strongest(fit, num_sources)._replace(steps=last.steps)


def _with_derivative(
    last: Round, raw: tails.Tails, manifold: Manifold, plan: Plan, has_tails: bool
) -> Round:
    """The same fit, which now follows the `raw` data under `grad` as the optimum does."""

    def moving(state: Round) -> Any:
        model, cleaning = state.model, state.tails
        return model.scene, model.levels, model.spreads, cleaning.cleaned, cleaning.law

    def plain_step(parts: Any, given: tuple[Round, tails.Tails, Manifold]) -> Any:
        (scene, levels, spreads, cleaned, law), (state, data, manifold) = parts, given
        model = state.model._replace(scene=scene, levels=levels, spreads=spreads)
        if has_tails:
            x = tails.source_means(state.tails._replace(cleaned=cleaned), model, manifold)
            data = choose(
                state.tails.are_heavy, tails.clean(data.cleaned, x, law, model, manifold), data
            )
        start = climb.Climber(model, at_rest(scene, plan)._replace(shares=state.move.shares))
        (model, _), *_ = climb.step(loaded(data.covariance, state.field), manifold, plan, start)
        return moving(state._replace(model=model, tails=data))

    scene, levels, *_ = fixed_point(plain_step, moving(last), (last, raw, manifold))
    return last._replace(model=last.model._replace(scene=scene, levels=levels))


def _as_fit(last: Round, rounds: Rounds, num_sources: int | None) -> Fit:
    model, verdict, manifold = last.model, last.verdict, rounds.manifold
    scene, powers = model.scene, jnp.exp(model.scene.log_powers)
    valid = scene.present & (verdict.surprises > rounds.standard.threshold - HYSTERESIS)
    valid &= manifold.in_sector(scene.directions)
    unmodelled = last.wants_more | (verdict.misfit > UNEXPLAINED)
    unmodelled |= valid.sum() > (num_sources or len(valid))
    status = jnp.where(last.has_settled, int(Status.UNMODELLED) * unmodelled, int(Status.MAX_STEPS))
    fit = Fit(
        # A vacant slot may lie at endfire, where an angle's derivative is infinite.
        jnp.where(valid, scene.directions, lax.stop_gradient(scene.directions)),
        last.move.variances * verdict.inflation * last.tails.inflation,
        powers,
        model.levels,
        jnp.maximum(line_spectrum(scene.directions, powers, manifold), last.spectrum),
        valid,
        status=jnp.where(jnp.isfinite(verdict.misfit), status, int(Status.FAILED)),
        dof=jnp.where(last.tails.are_heavy, last.tails.law.dof, jnp.inf),
        gain_spread=model.spreads.amplitude * model.calibrates,
        phase_spread=model.spreads.phase * model.calibrates,
        rejected=last.tails.rejected,
        diffuse=(jnp.sqrt(squared(last.field).max(axis=1)).mean() / model.levels.mean()).clip(0, 1),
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
