"""`selfcal` and `robust` over a band."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxdoa.core.errors import InputError
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, apart, phasor, squared
from jaxdoa.core.peaks import line_spectrum
from jaxdoa.core.result import Status
from jaxdoa.estimators.contract import Fit
from jaxdoa.estimators.gaussian import GaussianData, GaussianNoise
from jaxdoa.estimators.impulsive import ImpulsiveData, StudentNoise
from jaxdoa.estimators.newton import Plan
from jaxdoa.estimators.noise import floor_of
from jaxdoa.estimators.wideband.contract import Band, BandFit
from jaxdoa.estimators.wideband.model import PRIOR_OVERCONFIDENCE, Bins, Model, first_spreads
from jaxdoa.estimators.wideband.placing import place_sources

# Keeps a bin of zeros finite.
_SILENCE = 1e-12
_FIRST_DOF = 4.0
# The log-likelihood that a further source must add to be certain, in all and for each snapshot.
_CERTAIN = 20.0
_NOTABLE = 0.03


def selfcal(
    band: Band,
    manifold: Manifold,
    num_sources: int,
    *,
    calibrate: bool = True,
    trusted: tuple[int, ...] = (),
    tolerance: float = 0.1,
    max_steps: int = 100,
) -> BandFit:
    """Gaussian sources and noise, with each sensor's gain, phase and delay if `calibrate`."""
    plan, levels = _plan(band, calibrate, trusted), band.trials.levels
    floor = jax.vmap(floor_of)(levels) + _SILENCE
    loaded = jax.vmap(add_diagonal)(band.trials.covariance, floor)
    data = GaussianData(loaded, floor, band.manifolds, plan.length, "partial")
    return _fit(band, manifold, data, GaussianNoise(levels + floor), plan, tolerance, max_steps)


def robust(
    band: Band,
    manifold: Manifold,
    num_sources: int,
    *,
    calibrate: bool = True,
    trusted: tuple[int, ...] = (),
    tolerance: float = 0.1,
    max_steps: int = 100,
) -> BandFit:
    """As `selfcal`, in Student-t noise."""
    plan, snapshots = _plan(band, calibrate, trusted), band.trials.snapshots
    powers = squared(snapshots)
    levels = jnp.exp(jnp.log(powers + _SILENCE).mean(axis=2))
    # Until its gain is fitted, a silent channel's noise is the signal that it lacks.
    levels = jnp.maximum(levels, jnp.median(levels, axis=1, keepdims=True) / 4)
    floor = jax.vmap(floor_of)(levels) + _SILENCE
    gaps = (powers.sum(axis=1) == 0).astype(powers.dtype)
    data = ImpulsiveData(jax.vmap(apart)(snapshots), floor, band.manifolds, 1, gaps)
    dof = jnp.full_like(band.relative, _FIRST_DOF)
    noise = StudentNoise(levels + floor, dof, jnp.ones_like(powers))
    return _fit(band, manifold, data, noise, plan, tolerance, max_steps)


def _plan(band: Band, calibrate: bool, trusted: tuple[int, ...]) -> Plan:
    if trusted and not calibrate:
        raise InputError("trusted has no effect unless calibrate=True.")
    return Plan(band.num_snapshots, calibrate, trusted)


def _fit(
    band: Band,
    manifold: Manifold,
    data: Any,
    noise: Any,
    plan: Plan,
    tolerance: Array | float,
    max_steps: int,
) -> BandFit:
    (bins, size), wanted = noise.levels.shape, band.start.shape[-1]
    # A loud source outside the sector is fitted too, or its sidelobes would be found inside.
    count = min(wanted + (manifold.sector is not None), size - 1)
    unknown = jnp.full((*band.start.shape[:-1], count - wanted), jnp.nan, band.start.dtype)
    start = jnp.concatenate([band.start, unknown], axis=-1)
    present = jnp.isfinite(start.reshape(-1, count)).all(axis=0)
    shared = noise.levels.mean(axis=1, keepdims=True) / (2 * count)
    first = Model(
        directions=jnp.where(present, start, manifold.grid[..., :1]),
        present=present,
        log_powers=jnp.log(shared).repeat(count, axis=1),
        errors=jnp.zeros((3, size), shared.dtype),
        spreads=first_spreads().astype(shared.dtype),
        noise=noise,
    )
    best, steps = place_sources(
        Bins(data, band.relative), manifold, first, wanted, plan, tolerance, max_steps
    )

    model, variances = best.progress.model, best.progress.variances
    bin_powers = band.loudness[:, None] * jnp.exp(model.log_powers) * best.power_corrections
    lines = line_spectrum(model.directions, bin_powers.sum(axis=0), manifold)
    merits = jnp.where(manifold.in_sector(model.directions), best.needs, -jnp.inf)
    kept = jnp.argsort(-merits)[:wanted]
    log_amplitudes, phases, lags = model.errors
    # What the unknown sensors add to every source's variance.
    common = (variances - best.progress.held_variances).min(axis=-1).clip(0)
    unmodelled = best.surplus > max(_CERTAIN, _NOTABLE * bins * plan.length)
    status = jnp.where(best.converged, int(Status.UNMODELLED) * unmodelled, int(Status.MAX_STEPS))
    fit = Fit(
        directions=model.directions[..., kept],
        variances=variances[..., kept] - common[..., None],
        powers=bin_powers[:, kept].sum(axis=0),
        noise=band.loudness @ model.noise.levels,
        spectrum=jnp.maximum(lines, band.loudness @ best.spectra),
        gains=jnp.exp(log_amplitudes) * phasor(phases - lags),
        ramp_variance=common * PRIOR_OVERCONFIDENCE,
        steps=steps,
        status=status,
        dof=1 / (1 / model.noise.dof).mean() if isinstance(noise, StudentNoise) else None,
    )
    return BandFit(fit, bin_powers[:, kept], lags)
