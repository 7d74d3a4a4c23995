"""Turns one trial's raw data into a method's input, and the method's answer into an `Estimate`."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import diagonal, gram, phasor, squared
from jaxdoa.core.peaks import ranks
from jaxdoa.core.result import Estimate, Fault, History, Status
from jaxdoa.estimators.contract import Fit, Trial

_PROBED_SNAPSHOTS = 4
_DEAD_POWER_RATIO = 0.06
_SILENT_POWER_RATIO = 1e-4
_NOISY_POWER_RATIO = 10.0
_INVERTED_COSINE = -0.5


def from_snapshots(snapshots: Complex[Array, "n l"], needs_snapshots: bool) -> Trial:
    """Scale first, so that squaring neither overflows nor underflows.

    If only the covariance is used, a few snapshots give that scale, and it gives the exact one.
    """
    length = snapshots.shape[1]
    probe = snapshots if needs_snapshots else snapshots[:, :: -(-length // _PROBED_SNAPSHOTS)]
    unit = _unit((jnp.abs(probe.real) + jnp.abs(probe.imag)).mean(axis=1).mean())
    scaled = snapshots * (1 / unit)
    covariance = gram(scaled) * (1 / length)
    rest = 1 if needs_snapshots else _unit(jnp.sqrt(diagonal(covariance).mean()))
    levels = squared(scaled).mean(axis=1) if needs_snapshots else diagonal(covariance) / rest**2
    return Trial(scaled * (1 / rest), covariance * (1 / rest**2), levels, unit * rest)


def _unit(size: Array) -> Array:
    return jax.lax.stop_gradient(jnp.where(size == 0, 1, size))


def report(fit: Fit, trial: Trial, manifold: Manifold, spectrum_is_power: bool) -> Estimate:
    """Sort the sources, restore the user's units, and mark what went wrong."""
    real, to_power = trial.unit.dtype, trial.unit**2
    directions = manifold.in_sight(fit.directions)
    status = _status(fit, directions, trial, manifold)
    valid = fit.valid & (status < Status.FAILED) & jnp.isfinite(directions)
    rank = ranks(jnp.where(valid, fit.powers, -jnp.inf))

    def by_source(values: Array, otherwise: float = jnp.nan) -> Array:
        """Strongest first, along the first axis."""
        extra = tuple(range(1, values.ndim))
        values = jnp.where(jnp.expand_dims(valid, extra), values, otherwise)
        moves = jnp.expand_dims(rank == jnp.arange(len(rank))[:, None], [a + 1 for a in extra])
        return jnp.where(moves, values, 0).sum(axis=1)

    def if_solved(values: Array) -> Array:
        return jnp.where(status < Status.FAILED, values, jnp.nan)

    gains = jnp.ones(manifold.num_sensors, trial.covariance.dtype)
    gains = gains if fit.gains is None else fit.gains
    to_origin = trial.unit * phasor(-2 * jnp.pi * manifold.centre * directions)[:, None]
    history = fit.history and History(
        angles=by_source(_degrees(manifold.in_sight(fit.history.directions)).T).T,
        gains=fit.history.gains,
        noise=fit.history.noise * to_power,
        spectrum=fit.history.spectrum * to_power,
        objective=fit.history.objective,
    )
    return Estimate(
        angles=by_source(_degrees(directions)),
        std=by_source(_std_in_degrees(directions, fit.variances + fit.ramp_variance)),
        powers=by_source(fit.powers * to_power),
        valid=jnp.arange(len(valid)) < valid.sum(),
        gains=if_solved(gains),
        noise=if_solved(fit.noise * to_power),
        faults=jnp.where(status < Status.FAILED, _faults(gains, fit.noise, trial), 0),
        spectrum=if_solved(fit.spectrum * (to_power if spectrum_is_power else 1)),
        grid=None,  # type: ignore[arg-type]  # the same for all trials, so added once
        ramp_std=if_solved(jnp.sqrt(jnp.asarray(fit.ramp_variance, real))),
        steps=jnp.asarray(fit.steps, jnp.int32),
        status=status,
        dof=None if fit.dof is None else if_solved(fit.dof),
        waveforms=None if fit.waveforms is None else by_source(fit.waveforms * to_origin),
        weights=None if fit.weights is None else if_solved(fit.weights),
        history=history,
    )


def _degrees(cosines: Array) -> Array:
    return jnp.rad2deg(jnp.arccos(cosines))


def _std_in_degrees(cosines: Array, variances: Array) -> Array:
    """σ / sin θ, which at endfire levels off at the √σ that a cosine's error implies there."""
    std = jnp.sqrt(variances)
    radians = std * jax.lax.rsqrt(1 - cosines**2 + std + jnp.finfo(std.dtype).tiny)
    return jnp.where(radians < jnp.pi, jnp.rad2deg(radians), 180)


def _status(fit: Fit, directions: Array, trial: Trial, manifold: Manifold) -> Array:
    levels = trial.levels
    # At half-wave spacing only endfire has an alias, so the estimate's error counts too.
    reach = jnp.minimum(3 * jnp.sqrt(fit.variances + fit.ramp_variance), manifold.beamwidth / 2)
    has_alias = (manifold.period - jnp.abs(directions) < 1 + reach + 1e-6) & fit.valid
    conditions = {
        Status.ALIASED: has_alias.any(),
        Status.MISSING_SOURCES: ~jnp.all(fit.valid),
        Status.FAILED: (fit.valid & ~jnp.isfinite(directions + fit.powers)).any(),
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
    dead |= _exceeded_by_most(levels / _SILENT_POWER_RATIO, levels)
    inverted = ~dead & (gains.real < _INVERTED_COSINE * jnp.sqrt(response))
    noisy = _exceeded_by_most(-noise / _NOISY_POWER_RATIO, -noise)
    bits = int(Fault.DEAD) * dead + int(Fault.INVERTED) * inverted + int(Fault.NOISY) * noisy
    return bits.astype(jnp.int32)


def _exceeded_by_most(thresholds: Array, values: Array) -> Array:
    """Whether the median of `values` is above each threshold, without sorting."""
    return 2 * (values > thresholds[:, None]).sum(axis=1) > len(values)
