"""The answer that the grid gives by itself, and the signs that it is the one to keep."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import adjoint, diagonal, squared
from jaxdoa.core.peaks import shifted, steps_around
from jaxdoa.estimators.inference.newton import Plan
from jaxdoa.estimators.inference.parameters import Parameters, log_prior, with_gains
from jaxdoa.estimators.inference.scoring import posterior
from jaxdoa.estimators.inference.sparse import GridModel, grid_sources

# Squared correlation, and the log-likelihood for it, that independent sources do not reach.
_COHERENCE = 0.2
_COHERENCE_EVIDENCE = 12.0
# The prior's cost, for each sensor, of amplitudes that are about 2.5 dB off.
_BENDING = 1.0
_LOST_LOG_POWER = 0.5


class Coarse(NamedTuple):
    """The grid's strongest peaks, as sources."""

    params: Parameters
    noise: Array
    variances: Array
    spectrum: Array
    share: Array
    """Of the grid's power that the fitted sources hold."""
    complete: Array
    """Whether each source has a peak. One without is put beside the first."""
    coherent: Array
    """As an echo is with its source, or a ghost that phase errors make."""

    @property
    def start(self) -> Parameters:
        """For the steps off the grid, where these sources must explain all the power."""
        return self.params._replace(log_powers=self.params.log_powers - jnp.log(self.share))

    def was_bent_by(self, fitted: Parameters) -> Array:
        """Whether a fit has put a standing wave in the amplitudes, or lost a source to them."""
        cost = -log_prior(fitted._replace(phases=jnp.zeros_like(fitted.phases)))
        lost = fitted.log_powers.min() < self.params.log_powers.min() - _LOST_LOG_POWER
        return lost | (cost > _BENDING * len(fitted.phases))


def read_grid(
    grid: GridModel, covariance: Array, manifold: Manifold, count: int, plan: Plan
) -> Coarse:
    """`grid` was fitted to `covariance`."""
    peaks, zeros = grid_sources(grid.powers, manifold, count), jnp.zeros_like(grid.noise)
    beside = peaks.directions[..., :1] + 0.3 * manifold.beamwidth * np.arange(
        count, dtype=zeros.dtype
    )
    powers = jnp.where(peaks.found, peaks.powers, peaks.powers[0])
    raw = Parameters(
        jnp.where(peaks.found, peaks.directions, beside), jnp.log(powers), zeros, zeros
    )
    params = with_gains(raw, grid.gains, manifold, plan.trusted) if plan.calibrate else raw

    # Settling the gains moved and scaled the sources, and the spectrum must follow.
    spectrum = jnp.exp(params.log_powers[0] - raw.log_powers[0]) * grid.powers
    if manifold.neighbours is None:
        spectrum = shifted(spectrum, params.directions[0] - raw.directions[0], manifold)

    # Each source's bound were it alone, plus the error of rounding to the grid.
    whitening = lax.rsqrt(grid.output_noise)[:, None]
    response = whitening * params.response(manifold)
    information = (squared(manifold.phase_slopes(params.directions)) * squared(response)).sum(
        axis=-2
    )
    rounding = jnp.abs(steps_around(manifold)).mean() ** 2 / 12
    return Coarse(
        params,
        grid.output_noise,
        1 / (2 * plan.num_snapshots * information) + rounding,
        spectrum,
        share=powers.sum() / grid.powers.sum(),
        complete=peaks.found.all(),
        coherent=plan.calibrate
        & are_coherent(covariance, params, grid.output_noise, manifold, plan.num_snapshots),
    )


def are_coherent(
    covariance: Array, params: Parameters, noise: Array, manifold: Manifold, num_snapshots: int
) -> Array:
    """Whether the waveforms of any two of the fitted sources are clearly alike."""
    whitening = lax.rsqrt(noise)[:, None]
    q = posterior(whitening * params.response(manifold))
    filters = whitening * q.filter
    moments = adjoint(filters) @ (covariance @ filters) + q.covariance
    alike = squared(moments) / jnp.outer(diagonal(moments), diagonal(moments))
    most = jnp.where(np.eye(len(alike), dtype=bool), 0, alike).max().clip(max=0.999)
    return (most > _COHERENCE) & ((1 - num_snapshots) * jnp.log1p(-most) > _COHERENCE_EVIDENCE)
