"""ASBL and SBAC, reconstructed: SBL with least-squares gains and white noise."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import squared
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.published import grid
from jaxdoa.estimators.published.calibration import CorrectedMoments, SensorBeliefs, calibrate
from jaxdoa.estimators.published.selfcal_grid import PRIOR

# Gains move slowly once the noise is taken to be low, so asbl comes down to its level by this
# factor a step.
_COOLING = 0.99
_LEAST_GAIN = 1e-3


def asbl(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    *,
    noise: float = 0.0,
    prior: float = PRIOR,
    max_steps: int = 5000,
    tolerance: float = 1e-4,
    waveforms: bool = False,
    history: bool = False,
) -> Fit:
    """Variational SBL that is told the noise variance, in the data's units squared.

    Without `noise`, it takes the level from the covariance's smallest eigenvalues. `prior` is
    `selfcal_grid`'s.
    """
    given = noise / trial.unit / trial.unit
    level = jnp.where(given > 0, given, _noise_level(trial, num_sources))
    return _fit(
        trial,
        manifold,
        num_sources,
        prior,
        lambda last, _: jnp.maximum(level, _COOLING * last),
        max_steps=max_steps,
        tolerance=tolerance,
        waveforms=waveforms,
        history=history,
    )


def sbac(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    *,
    max_steps: int = 5000,
    tolerance: float = 1e-4,
    waveforms: bool = False,
    history: bool = False,
) -> Fit:
    """EM SBL, with no prior on the powers, that learns the noise level."""
    return _fit(
        trial,
        manifold,
        num_sources,
        0.0,
        lambda _, learnt: learnt,
        max_steps=max_steps,
        tolerance=tolerance,
        waveforms=waveforms,
        history=history,
    )


def _fit(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    prior: float,
    choose_level: Callable[[Array, Array], Array],
    **options: Any,
) -> Fit:
    """`choose_level` gives the next noise level, from the last and from the residual's."""

    def update(sensors: SensorBeliefs, moments: CorrectedMoments) -> SensorBeliefs:
        h, s = sensors
        signal = moments.level - 2 * moments.overlap.real + moments.residual
        change = (moments.overlap.conj() - moments.residual) * (1 / signal)
        vanishing = ~(squared(1 + change) > _LEAST_GAIN**2 * squared(h)) | (signal <= 0)
        change = jnp.where(grid.is_reference(len(h)) | vanishing, 0, change)
        residual = (moments.residual - squared(change) * signal) / squared(h)
        level = choose_level((s / squared(h)).mean(), residual.mean())
        h *= (1 + change).conj() * (1 / squared(1 + change))
        return SensorBeliefs(h, level * squared(h))

    return calibrate(
        trial, manifold, num_sources, update, power_prior=prior, noise_prior=0.0, **options
    )


def _noise_level(trial: Trial, num_sources: int) -> Float[Array, ""]:
    """The energy outside the signal subspace, over the dimensions that the sources leave."""
    sensors, num_snapshots = trial.snapshots.shape
    eigenvalues = jnp.linalg.eigvalsh(trial.covariance)
    if num_snapshots <= num_sources:
        # Nothing is left to measure, so the noise is taken to be 10 dB down.
        return eigenvalues.mean() / 10
    return eigenvalues[: sensors - num_sources].mean() * (
        num_snapshots / (num_snapshots - num_sources)
    )
