"""Sparse Bayesian learning on the grid, which finds roughly where the sources are.

With the sources integrated out, a snapshot divided by the gains has covariance
M = A diag(p) Aᴴ + diag(s). Every update needs only M⁻¹ and Q = M⁻¹ R M⁻¹, both N x N.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.loop import Run, iterate
from jaxdoa.core.manifold import Directions, Manifold
from jaxdoa.core.matrices import (
    add_diagonal,
    complex_diagonal,
    diagonal,
    hermitian,
    invert,
    rescale,
    squared,
    unit_phasor,
)
from jaxdoa.core.peaks import around, highest_peaks, steps_around
from jaxdoa.estimators.contract import Step
from jaxdoa.estimators.inference.noise import Pooling, floor_of, geometric_mean, reestimate_noise

# Inverting M costs more digits than the steps off the grid do, so its noise floor is higher.
_FLOOR_FACTOR = 30.0
# The log of a level that sources alone rarely explain: about 11 dB from the typical channel.
_ODD_LEVEL = 2.5
# In units of a sensor's own curvature. Amplitudes move slowly, or they would take up the standing
# wave of coherent arrivals before the powers could. The steps off the grid finish them.
_GAIN_BRAKE = 0.2
_AMPLITUDE_BRAKE = 10.0
# The concentration of a von Mises prior.
_PHASE_PRIOR = 2.0


class Evidence(NamedTuple):
    """What the data say about the grid model."""

    precision: Complex[Array, "n n"]
    """M⁻¹"""
    fitted: Complex[Array, "n n"]
    """M⁻¹ R"""
    explained: Complex[Array, "n n"]
    """Q"""
    log_likelihood: Float[Array, ""]
    """For one snapshot, up to a constant."""


def evidence(
    manifold: Manifold,
    powers: Float[Array, " k"],
    noise: Float[Array, " n"],
    scatter: Complex[Array, "n n"],
) -> Evidence:
    """`scatter` is the sample covariance R, already divided by the gains."""
    precision, log_det = invert(add_diagonal(manifold.spread(powers), noise))
    fitted = precision @ scatter
    return Evidence(
        precision, fitted, hermitian(fitted @ precision), -log_det - diagonal(fitted).sum()
    )


class GridSources(NamedTuple):
    directions: Directions
    powers: Float[Array, " z"]
    found: Bool[Array, " z"]


def grid_sources(powers: Float[Array, " k"], manifold: Manifold, count: int) -> GridSources:
    """The strongest peaks. A source between grid points shares its power with the neighbours."""
    beside = around(powers, manifold, 0.0)
    mass = sum(beside, powers)
    peaks = highest_peaks(powers, manifold, count, rank=mass)
    centres = manifold.grid + (beside * steps_around(manifold)).sum(axis=-2) / mass
    return GridSources(centres[..., peaks.index], mass[peaks.index], peaks.found)


class GridModel(NamedTuple):
    powers: Float[Array, " k"]
    noise: Float[Array, " n"]
    """Before the gains."""
    corrections: Complex[Array, " n"]
    """h = 1 / gain."""
    log_likelihood: Float[Array, ""]
    """Of the model one step earlier, for one snapshot."""

    @property
    def gains(self) -> Complex[Array, " n"]:
        return self.corrections.conj() * (1 / squared(self.corrections))

    @property
    def output_noise(self) -> Float[Array, " n"]:
        return self.noise / squared(self.corrections)


def fit_grid(
    covariance: Complex[Array, "n n"],
    num_snapshots: int,
    manifold: Manifold,
    num_sources: int,
    *,
    calibrate: bool,
    pooling: Pooling,
    history: bool,
    max_steps: int = 12,
    tolerance: float = 0.02,
    held: Array | bool = False,
) -> Run[GridModel]:
    """MacKay's fixed-point updates of the powers and noise, and exact updates of each gain.

    It stops when the log-likelihood of one sample moves by less than `tolerance`. If `held`,
    the gains stay at 1, as they do without `calibrate`, but that choice may be traced.
    """
    covariance = add_diagonal(covariance, _FLOOR_FACTOR * floor_of(diagonal(covariance)))

    def step(model: GridModel) -> tuple[GridModel, Array]:
        p, s, h, previous = model
        scatter = rescale(covariance, h)
        precision, fitted, explained, log_likelihood = evidence(manifold, p, s, scatter)
        log_likelihood += jnp.log(squared(h)).sum()
        p *= jnp.abs(manifold.scan(explained) / manifold.scan(precision))
        residual, freedom = s**2 * diagonal(explained), s * diagonal(precision)
        s = reestimate_noise(s, num_snapshots * residual, num_snapshots * freedom, pooling)
        if calibrate:
            own = diagonal(precision) * diagonal(scatter)
            h *= jnp.where(
                held, 1, _gain_correction(own, complex_diagonal(fitted) - own, h, num_snapshots)
            )
        return GridModel(p, s, h, log_likelihood), jnp.abs(log_likelihood - previous) / len(s)

    def record(model: GridModel) -> Step:
        directions = grid_sources(model.powers, manifold, num_sources).directions
        objective = num_snapshots * model.log_likelihood
        return Step(directions, model.gains, model.output_noise, model.powers, objective)

    start = _start(covariance, num_snapshots, manifold, calibrate & ~jnp.asarray(held))
    return iterate(
        step, start, tolerance=tolerance, max_steps=max_steps, record=record if history else None
    )


def _start(
    covariance: Array, num_snapshots: int, manifold: Manifold, calibrate: Array
) -> GridModel:
    """The beamformer's powers, and gains of 1 except on channels of a very odd level.

    Making all levels equal would mistake the standing wave of coherent arrivals for gain errors.
    """
    typical = geometric_mean(diagonal(covariance))
    log_levels = jnp.log(diagonal(covariance) / typical)
    odd = log_levels**2 / (log_levels**2 + _ODD_LEVEL**2 * (1 + 4 / num_snapshots))
    h = jnp.exp(jnp.where(calibrate, -0.5 * odd * log_levels, 0)).astype(covariance.dtype)
    scatter = rescale(covariance, h)
    beams = jnp.abs(manifold.scan(scatter))
    powers, noise = beams * (typical / 2 / beams.sum()), (typical + diagonal(scatter)) / 4
    return GridModel(powers, noise, h, jnp.full_like(typical, -jnp.inf))


def _gain_correction(own: Array, others: Array, h: Array, num_snapshots: int) -> Array:
    """The c that minimises own |c|² + 2 Re(c̄ others) - log |c|², for each sensor at once.

    Brakes pull toward c = 1, because the other sensors move too, and the prior toward zero phase.
    """
    w, b = (1 + _GAIN_BRAKE) * own, _GAIN_BRAKE * own - others
    direction = unit_phasor(b + _PHASE_PRIOR / num_snapshots * unit_phasor(h).conj())
    brake = _AMPLITUDE_BRAKE * (own + 1 / num_snapshots)
    along, w = (b * direction.conj()).real + brake, w + brake
    return direction * ((along + jnp.sqrt(along**2 + 4 * w)) / (2 * w))
