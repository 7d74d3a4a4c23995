"""Turns a method's answer for one trial into an `Estimate`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import phasor, squared
from jaxdoa.core.peaks import ranks
from jaxdoa.core.responses import plane_wave_phases
from jaxdoa.core.result import Estimate, Fault, History, Status
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.detection.doubts import with_doubts

_DEAD_POWER_RATIO = 0.06
_SILENT_POWER_RATIO = 1e-4
_NOISY_POWER_RATIO = 10.0
_INVERTED_COSINE = -0.5


def report(
    fit: Fit, trial: Trial, manifold: Manifold, spectrum_is_power: bool, power_gains: Any = None
) -> Estimate:
    """Sort the sources, restore the user's units, and mark what went wrong.

    `power_gains` are the manifold's own, unless they are given.
    """
    real, to_power = trial.unit.dtype, trial.unit**2
    directions = manifold.in_sight(fit.directions)
    angles, elevations = manifold.to_degrees(directions)
    ramp_variance = jnp.asarray(fit.ramp_variance, real)
    fit = fit._replace(valid=fit.valid & manifold.in_sector(directions))
    fit, doubts = with_doubts(fit, trial, manifold)
    variances, status = fit.variances + ramp_variance[..., None], _status(fit, angles, trial)
    valid = fit.valid & (status < Status.FAILED) & jnp.isfinite(angles)
    std, elevation_std = manifold.std_in_degrees(directions, variances)
    if not manifold.is_ideal:
        power_gains = manifold.power_gains(directions) if power_gains is None else power_gains
        waveforms = None if fit.waveforms is None else fit.waveforms * power_gains[:, None] ** -0.5
        fit = fit._replace(powers=fit.powers / power_gains, waveforms=waveforms)
    rank = ranks(jnp.where(valid, fit.powers, -jnp.inf))

    def by_source(values: Array, otherwise: float = jnp.nan) -> Array:
        """Strongest first, along the first axis."""
        extra = tuple(range(1, values.ndim))
        values = jnp.where(jnp.expand_dims(valid, extra), values, otherwise)
        moves = jnp.expand_dims(rank == jnp.arange(len(rank))[:, None], [a + 1 for a in extra])
        return jnp.where(moves, values, 0).sum(axis=1)

    def if_solved(values: Array) -> Array:
        return jnp.where(status < Status.FAILED, values, jnp.nan)

    def if_given(values: Array | None, factor: float = 1.0) -> Array | None:
        return None if values is None else if_solved(values * factor)

    def angles_of(directions: Array) -> Array:
        return manifold.to_degrees(manifold.in_sight(directions))[0]

    gains = jnp.ones(manifold.num_sensors, trial.covariance.dtype)
    gains = gains if fit.gains is None else fit.gains
    to_origin = (
        trial.unit
        * phasor(-plane_wave_phases(manifold.centre[None], manifold.vectors(directions))).T
    )
    history = fit.history and History(
        angles=by_source(jax.vmap(angles_of)(fit.history.directions).T).T,
        gains=fit.history.gains,
        noise=fit.history.noise * to_power,
        spectrum=fit.history.spectrum * to_power,
        objective=fit.history.objective,
    )
    ranges, range_std = (
        (None, None)
        if (near := manifold.ranges(directions, variances)) is None
        else map(by_source, near)
    )
    return Estimate(
        angles=by_source(angles),
        elevations=by_source(elevations),
        std=by_source(std),
        powers=by_source(fit.powers * to_power),
        valid=jnp.arange(len(valid)) < valid.sum(),
        gains=if_solved(gains),
        noise=if_solved(fit.noise * to_power),
        faults=jnp.where(status < Status.FAILED, _faults(gains, fit.noise, trial), 0),
        spectrum=if_solved(fit.spectrum * (to_power if spectrum_is_power else 1)),
        grid=None,  # type: ignore[arg-type]  # the same for all trials, so added once
        ramp_std=if_solved(jnp.sqrt(ramp_variance.sum())),
        steps=jnp.asarray(fit.steps, jnp.int32),
        status=status,
        doubts=jnp.where(status < Status.FAILED, doubts, 0),
        dof=if_given(fit.dof),
        waveforms=None if fit.waveforms is None else by_source(fit.waveforms * to_origin),
        weights=if_given(fit.weights),
        history=history,
        elevation_std=by_source(elevation_std) if manifold.has_elevation else None,
        gain_std=if_given(fit.gain_std),
        phase_std=if_given(fit.phase_std, 180 / jnp.pi),
        gain_spread=if_given(fit.gain_spread),
        phase_spread=if_given(fit.phase_spread, 180 / jnp.pi),
        rejected=if_given(fit.rejected),
        diffuse=if_given(fit.diffuse),
        misfit=if_given(fit.misfit),
        ranges=ranges,
        range_std=range_std,
    )


def _status(fit: Fit, angles: Array, trial: Trial) -> Array:
    levels = trial.levels
    conditions = {
        Status.MISSING_SOURCES: ~jnp.all(fit.valid) & fit.expects_all,
        Status.FAILED: (fit.valid & ~jnp.isfinite(angles + fit.powers)).any(),
        Status.NO_SIGNAL: (levels > 0).sum() < 2,
        Status.NOT_FINITE: ~jnp.isfinite(levels.sum() + trial.unit),
    }
    status = jnp.asarray(fit.status, jnp.int32)
    for code, holds in conditions.items():
        status = jnp.where(holds, jnp.maximum(status, int(code)), status)
    return status


def _faults(gains: Array, noise: Array, trial: Trial) -> Array:
    levels, response = trial.levels, squared(gains)
    dead = _exceeded_by_most(response / _DEAD_POWER_RATIO, response)
    # A level can also be low in the null of a standing wave, or by chance in a few snapshots.
    silent = _SILENT_POWER_RATIO * min(1, trial.num_snapshots / 10) ** 2
    dead |= _exceeded_by_most(levels / silent, levels) | (levels == 0)
    inverted = ~dead & (gains.real < _INVERTED_COSINE * jnp.sqrt(response))
    # A channel that is merely louder is not noisy, so noise is referred to a gain of 1.
    noise = noise / jnp.maximum(response, 1)
    noisy = ~dead & _exceeded_by_most(-noise / _NOISY_POWER_RATIO, -noise)
    loud = _exceeded_by_most(-response * _DEAD_POWER_RATIO, -response)
    bits = int(Fault.DEAD) * dead + int(Fault.INVERTED) * inverted + int(Fault.NOISY) * noisy
    bits += int(Fault.LOUD) * loud
    return bits.astype(jnp.int32)


def _exceeded_by_most(thresholds: Array, values: Array) -> Array:
    """Whether the median of `values` is above each threshold, without sorting."""
    return 2 * (values > thresholds[:, None]).sum(axis=1) > len(values)
