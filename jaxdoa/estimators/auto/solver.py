"""`auto` for one trial: its options, and what it reports."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxdoa.core.errors import InputError
from jaxdoa.core.loop import choose, iterate
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import apart, diagonal, squared, together
from jaxdoa.core.peaks import line_spectrum, ranks
from jaxdoa.core.result import Status
from jaxdoa.estimators.auto import tails
from jaxdoa.estimators.auto.derivative import with_derivative
from jaxdoa.estimators.auto.field import BROAD, field_shapes
from jaxdoa.estimators.auto.model import Model
from jaxdoa.estimators.auto.rounds import advance
from jaxdoa.estimators.auto.significance import detector_for
from jaxdoa.estimators.auto.state import Round, Setting, first_round
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.detection.gaussianity import is_iid_gaussian, is_long
from jaxdoa.estimators.detection.thresholds import FALSE_ALARM, UNEXPLAINED, default_slots
from jaxdoa.estimators.inference.newton import Plan
from jaxdoa.estimators.inference.parameters import with_gains
from jaxdoa.estimators.inference.uncertainty import with_calibration

# With fewer, each sensor's own noise level is the model of impulses.
_FEWEST_SNAPSHOTS_FOR_TAILS = 4
_SPARE_ROUNDS = 8
# The spread of log-amplitudes: about 4 dB.
_WILD_AMPLITUDES = 0.5


def auto(
    trial: Trial,
    manifold: Manifold,
    num_sources: int | None,
    *,
    false_alarm: float = FALSE_ALARM,
    max_sources: int = 0,
    calibrate: bool = True,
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
        calibrate: False to take the sensors as right, as after a calibration.
        weights: Also return each sample's weight. The other options are those of `selfcal`.
    """
    size, num_snapshots, wanted = manifold.num_sensors, trial.num_snapshots, num_sources or 0
    if max_sources >= size:
        raise InputError(f"max_sources must be below the {size} sensors, not {max_sources}.")
    if weights and not len(trial.snapshots):
        raise InputError("weights=True needs the snapshots themselves: call jaxdoa.estimate.")
    usual = max(default_slots(size, fewest=3), min(wanted + 1, size - 1))
    slots = max(max_sources or usual, wanted)
    has_tails = len(trial.snapshots) > 0 and num_snapshots >= _FEWEST_SNAPSHOTS_FOR_TAILS
    snapshots, plan = apart(trial.snapshots), Plan(num_snapshots, True, trusted)
    raw = tails.gaussian_tails(snapshots, trial.covariance)
    fixed = lax.stop_gradient(raw)
    setting = Setting(
        fixed.cleaned if has_tails else None,
        is_iid_gaussian(trial) if has_tails and is_long(size, num_snapshots) else jnp.bool_(False),
        manifold,
        plan,
        field_shapes(manifold),
        detector_for(manifold, false_alarm),
        tolerance,
        max_steps,
        wanted,
        calibrate,
    )
    start, most = first_round(setting, fixed, slots), 2 * slots + _SPARE_ROUNDS
    last = iterate(partial(advance, setting), start, tolerance=0, max_steps=most).state
    last = last._replace(model=_with_likeliest_ramp(last.model, setting))
    last = with_derivative(last, raw, setting)

    fit, params = _as_fit(last, setting, num_sources), last.model.params
    if waveforms or weights:
        x = tails.source_means(last.tails, last.model, manifold)
    if waveforms:
        fit = fit._replace(waveforms=jnp.exp(params.log_powers / 2)[:, None] * together(x))
    if weights:
        fit = fit._replace(weights=tails.weigh(last.tails, snapshots, params.response(manifold), x))
    return _strongest(fit, num_sources)


def _with_likeliest_ramp(model: Model, setting: Setting) -> Model:
    """Large phase errors can lead the search to a sidelobe, which leaves a steep ramp."""
    params, trusted = model.params, setting.plan.trusted
    levelled = with_gains(params, params.gains, setting.manifold, trusted, spreads=model.spreads)
    return model._replace(params=choose(model.calibrates, levelled, params))


def _as_fit(last: Round, setting: Setting, num_sources: int | None) -> Fit:
    model, goodness, manifold = last.model, last.goodness, setting.manifold
    params, powers = model.params, jnp.exp(model.params.log_powers)
    valid = params.present & (goodness.significances > setting.detector.least_to_stay)
    valid &= manifold.in_sector(params.directions)
    unmodelled = last.wants_more | (goodness.misfit > UNEXPLAINED)
    unmodelled |= valid.sum() > (num_sources or len(valid))
    # Sources far louder than all that was heard cancel each other, and may stand for wrong gains.
    heard = diagonal(last.tails.covariance).sum()
    unmodelled |= model.calibrates & (powers.sum() * squared(params.gains).sum() > 3 * heard)
    # Together, a broad field and wild gains can stand for sources that found no slot.
    is_wild = model.calibrates & (model.spreads.amplitude > _WILD_AMPLITUDES)
    unmodelled |= is_wild & (last.field_kind == BROAD)
    status = jnp.where(last.has_settled, int(Status.UNMODELLED) * unmodelled, int(Status.MAX_STEPS))
    fit = Fit(
        # A vacant slot may lie at endfire, where an angle's derivative is infinite.
        jnp.where(valid, params.directions, lax.stop_gradient(params.directions)),
        last.scoring.variances * goodness.inflation * last.tails.inflation,
        powers,
        model.levels,
        jnp.maximum(line_spectrum(params.directions, powers, manifold), last.spectrum),
        valid,
        steps=last.steps,
        status=jnp.where(jnp.isfinite(goodness.misfit), status, int(Status.FAILED)),
        dof=jnp.where(last.tails.are_heavy, last.tails.law.dof, jnp.inf),
        gain_spread=model.spreads.amplitude * model.calibrates,
        phase_spread=model.spreads.phase * model.calibrates,
        rejected=last.tails.rejected,
        diffuse=(jnp.sqrt(squared(last.field).max(axis=1)).mean() / model.levels.mean()).clip(0, 1),
        misfit=goodness.misfit,
        expects_all=num_sources is not None,
    )
    spreads = jax.tree.map(lambda x: jnp.where(model.calibrates, x, 1e-6), model.spreads)
    scoring = last.scoring._replace(params=params)
    return with_calibration(fit, scoring, manifold, setting.plan.trusted, spreads)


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
