"""Variational self-calibration as published. Numbers are the paper's equations."""

import jax.numpy as jnp
from jax import lax

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import squared
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.published import grid
from jaxdoa.estimators.published.calibration import CorrectedMoments, SensorBeliefs, calibrate

PRIOR = 1e-4


def selfcal_grid(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    *,
    prior: float = PRIOR,
    max_steps: int = 5000,
    tolerance: float = 1e-4,
    waveforms: bool = False,
    history: bool = False,
) -> Fit:
    """A power for each grid point, and a gain, a phase and a noise level for each sensor.

    `prior` is the shape and rate of every Gamma prior, for samples scaled to a size of 1.
    It stops when a snapshot's posterior mean moves by no more than `tolerance`.
    """

    def update(sensors: SensorBeliefs, moments: CorrectedMoments) -> SensorBeliefs:
        noise = grid.gamma_update(moments.residual, trial.num_snapshots, prior)  # 27-29
        cross = moments.level - moments.overlap
        half = cross.real / (2 * moments.level)
        growth = half + jnp.sqrt(noise / moments.level + half**2)  # 33
        turn = cross.conj() * lax.rsqrt(squared(cross))  # 36
        # A silent channel's best gain would be 0, and its phase undefined.
        held = grid.is_reference(len(noise)) | ~jnp.isfinite(growth * turn)
        return SensorBeliefs(sensors.corrections * jnp.where(held, 1, growth * turn), noise)

    return calibrate(
        trial,
        manifold,
        num_sources,
        update,
        power_prior=prior,
        noise_prior=prior,
        max_steps=max_steps,
        tolerance=tolerance,
        waveforms=waveforms,
        history=history,
    )
