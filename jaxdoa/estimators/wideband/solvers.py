"""`auto`, `selfcal` and `robust` over a band."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdoa.core.errors import InputError
from jaxdoa.core.execution import stored
from jaxdoa.core.manifold import Directions, Manifold
from jaxdoa.core.matrices import add_diagonal, apart, phasor, squared
from jaxdoa.core.peaks import line_spectrum
from jaxdoa.core.result import Status
from jaxdoa.estimators.contract import Fit
from jaxdoa.estimators.detection.thresholds import FALSE_ALARM
from jaxdoa.estimators.inference import ramp
from jaxdoa.estimators.inference.gaussian import GaussianData, GaussianNoise
from jaxdoa.estimators.inference.impulsive import ImpulsiveData
from jaxdoa.estimators.inference.newton import Plan
from jaxdoa.estimators.inference.noise import floor_of
from jaxdoa.estimators.inference.student_noise import StudentNoise, find_gaps, typical_logs
from jaxdoa.estimators.wideband.contract import Band, BandFit
from jaxdoa.estimators.wideband.evaluation import FitSettings, RoundResult
from jaxdoa.estimators.wideband.model import PRIOR_OVERCONFIDENCE, BandModel, first_spreads
from jaxdoa.estimators.wideband.order_selection import place_sources
from jaxdoa.estimators.wideband.scans import loudest_phases

# Keeps a bin of zeros finite.
_SILENCE = 1e-12
_FIRST_DOF = 4.0
# The log-likelihood that a further source must add to be certain, in all and for each snapshot.
_CERTAIN = 20.0
_NOTABLE = 0.03


def auto(
    band: Band,
    manifold: Manifold,
    num_sources: int | None,
    *,
    false_alarm: float = FALSE_ALARM,
    max_sources: int | None = None,
    calibrate: bool = True,
    gain_threshold: float = 2.0,
    trusted: tuple[int, ...] = (),
    tolerance: float = 0.1,
    max_steps: int = 100,
) -> BandFit:
    """`selfcal` with as many sources as stand out, a diffuse field, and gains only if needed."""
    plan = _plan(band, calibrate, trusted)
    rules = FitSettings(plan, tolerance, max_steps, false_alarm, gain_threshold, fits_field=True)
    return _fit(band, manifold, num_sources, *_gaussian(band), rules)


def selfcal(
    band: Band,
    manifold: Manifold,
    num_sources: int,
    *,
    false_alarm: float | None = None,
    calibrate: bool = True,
    trusted: tuple[int, ...] = (),
    tolerance: float = 0.1,
    max_steps: int = 100,
) -> BandFit:
    """Gaussian sources and noise, with each sensor's gain, phase and delay if `calibrate`."""
    rules = FitSettings(_plan(band, calibrate, trusted), tolerance, max_steps, false_alarm)
    return _fit(band, manifold, num_sources, *_gaussian(band), rules)


def robust(
    band: Band,
    manifold: Manifold,
    num_sources: int,
    *,
    false_alarm: float | None = None,
    calibrate: bool = True,
    trusted: tuple[int, ...] = (),
    tolerance: float = 0.1,
    max_steps: int = 100,
) -> BandFit:
    """As `selfcal`, in Student-t noise."""
    plan, parts = _plan(band, calibrate, trusted), stored(jax.vmap(apart)(band.trials.snapshots))
    gaps = jax.vmap(find_gaps)(parts)
    levels = jnp.exp(jax.vmap(typical_logs)(parts, gaps))
    # Until its gain is fitted, a silent channel's noise is the signal that it lacks.
    levels = jnp.maximum(levels, jnp.median(levels, axis=1, keepdims=True) / 4)
    floor = jax.vmap(floor_of)(levels) + _SILENCE
    data = ImpulsiveData(parts, floor, band.manifolds, 1, gaps)
    dof = jnp.full_like(band.relative, _FIRST_DOF)
    noise = StudentNoise(levels + floor, dof, jnp.ones_like(parts[:, 0]))
    rules = FitSettings(plan, tolerance, max_steps, false_alarm)
    if false_alarm is None and manifold.sector is None:
        # A scan of the phases finds the first source for less than a round without one costs.
        guess = band.start.at[..., :1].set(loudest_phases(band, manifold))
        band = band._replace(start=jnp.where(jnp.isnan(band.start).all(), guess, band.start))
    return _fit(band, manifold, num_sources, data, noise, rules)


def _gaussian(band: Band) -> tuple[GaussianData, GaussianNoise]:
    floor = jax.vmap(floor_of)(band.trials.levels) + _SILENCE
    loaded = jax.vmap(add_diagonal)(band.trials.covariance, floor)
    data = GaussianData(loaded, floor, band.manifolds, band.num_snapshots, "partial")
    return data, GaussianNoise(band.trials.levels + floor)


def _plan(band: Band, calibrate: bool, trusted: tuple[int, ...]) -> Plan:
    if trusted and not calibrate:
        raise InputError("trusted has no effect unless calibrate=True.")
    return Plan(band.num_snapshots, calibrate, trusted)


def _fit(
    band: Band,
    manifold: Manifold,
    num_sources: int | None,
    data: Any,
    noise: Any,
    rules: FitSettings,
) -> BandFit:
    size, wanted = manifold.num_sensors, band.start.shape[-1]
    # A loud source outside the sector is fitted too, or its sidelobes would be found inside.
    count = min(wanted + (manifold.sector is not None), size - 1)
    unknown = jnp.full((*band.start.shape[:-1], count - wanted), jnp.nan, band.start.dtype)
    start = jnp.concatenate([band.start, unknown], axis=-1)
    present = jnp.isfinite(start.reshape(-1, count)).all(axis=0)
    directions = jnp.where(present, start, manifold.grid[..., :1])
    level = noise.levels.mean(axis=1, keepdims=True)
    shares = _first_shares(band, directions, present)
    first = BandModel(
        directions=directions,
        present=present,
        log_powers=jnp.log(level * shares),
        errors=jnp.zeros((3, size), level.dtype),
        spreads=first_spreads().astype(level.dtype),
        noise=noise._replace(levels=noise.levels * (1 - shares @ present)[:, None]),
    )
    rules = rules._replace(outside=count - (num_sources or 0))
    best, steps = place_sources(band, data, manifold, first, rules)
    found = _describe(band, manifold, best, wanted)
    expects_all = num_sources is not None if rules.fits_field else rules.false_alarm is None
    fit = found.fit._replace(steps=steps, expects_all=expects_all)
    return found._replace(fit=_with_findings(fit, band, best) if rules.fits_field else fit)


def _first_shares(band: Band, directions: Directions, present: Array) -> Float[Array, "b z"]:
    """Of each bin's power, from a beam toward each source. A tenth is left for the noise."""
    steering = stored(jax.vmap(lambda x: x.steering(directions))(band.manifolds))
    beams = (steering.conj() * (band.trials.covariance @ steering)).real.sum(axis=1)
    size, totals = steering.shape[1], band.trials.levels.sum(axis=1, keepdims=True) + _SILENCE
    shares = (present * (beams / totals - 1) / (size - 1)).clip(0.1 / size)
    return shares / jnp.maximum(shares.sum(axis=1, keepdims=True) / 0.9, 1)


def _describe(band: Band, manifold: Manifold, best: RoundResult, wanted: int) -> BandFit:
    """The most needed sources in the sector."""
    model, variances = best.progress.model, best.progress.variances
    bin_powers = band.loudness[:, None] * jnp.exp(model.log_powers) * best.power_corrections
    bin_powers *= model.present
    lines = line_spectrum(model.directions, bin_powers.sum(axis=0), manifold)
    merits = jnp.where(manifold.in_sector(model.directions), best.needs, -jnp.inf)
    kept = jnp.argsort(-merits)[:wanted]
    log_amplitudes, phases, lags = model.errors
    # What the unknown sensors add to every source's variance.
    added = (variances.directions - variances.held).clip(0)
    common = added.min(axis=-1, where=model.present, initial=added.max())
    biases = best.biases * (best.surplus > _CERTAIN)
    notable = max(_CERTAIN, _NOTABLE * len(band.relative) * band.num_snapshots)
    unmodelled = model.present.all() & (best.surplus > notable)
    status = jnp.where(best.converged, int(Status.UNMODELLED) * unmodelled, int(Status.MAX_STEPS))
    gain_std, phase_std = jnp.sqrt(jnp.abs(variances.errors[:2]))
    fit = Fit(
        directions=model.directions[..., kept],
        variances=(variances.directions + biases**2)[..., kept] - common[..., None],
        powers=bin_powers[:, kept].sum(axis=0),
        noise=band.loudness @ best.field.true_noise(model.noise.levels),
        spectrum=jnp.maximum(lines, band.loudness @ best.spectra),
        valid=(model.present & (best.tests.margins > 0))[kept],
        gains=jnp.exp(log_amplitudes) * phasor(phases - lags),
        ramp_variance=common * PRIOR_OVERCONFIDENCE,
        status=status,
        dof=1 / (1 / model.noise.dof).mean() if isinstance(model.noise, StudentNoise) else None,
        gain_std=gain_std,
        phase_std=phase_std,
    )
    return BandFit(fit, bin_powers[:, kept], lags)


def _with_findings(fit: Fit, band: Band, best: RoundResult) -> Fit:
    """What `auto` learnt of the sensors and the noise."""
    log_amplitudes, phases, lags = best.progress.model.errors
    unknown = jnp.abs(best.progress.variances.errors).mean(axis=1)
    shared = band.loudness @ squared(best.field.amplitudes)
    return fit._replace(
        gain_spread=jnp.sqrt(log_amplitudes.var() + unknown[0]),
        phase_spread=jnp.sqrt(ramp.wrapped(phases - lags).var() + unknown[1]),
        rejected=band.rejected,
        diffuse=jnp.minimum(shared.sum() / fit.noise.sum(), 1),
        misfit=best.tests.misfit,
    )
