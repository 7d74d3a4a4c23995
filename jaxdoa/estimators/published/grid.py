"""What the published methods share: the Gamma priors, the start, and reading the peaks."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.loop import Run
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, adjoint, diagonal, invert
from jaxdoa.core.peaks import neighbours
from jaxdoa.core.result import Status
from jaxdoa.estimators.contract import Fit
from jaxdoa.estimators.inference import ramp, scoring
from jaxdoa.estimators.inference.sparse import grid_sources

DEGREES = tuple(map(float, range(181)))
REFERENCE = (0,)
"""The sensor whose gain the calibrating methods hold at 1."""


def gamma_update(mean_square: Array, num_snapshots: int, prior: Array | float) -> Array:
    """1 / ⟨precision⟩ under a Gamma(prior, prior) prior, after `num_snapshots` complex samples."""
    return (prior + num_snapshots * jnp.maximum(mean_square, 0)) * (1 / (prior + num_snapshots))


def gamma_penalty(variances: Array, prior: Array | float) -> Float[Array, ""]:
    """What such priors add to the variational bound, up to a constant."""
    return jnp.where(prior > 0, -prior * (jnp.log(variances) + 1 / variances).sum(), 0)


def start(
    covariance: Complex[Array, "n n"], manifold: Manifold, share: float
) -> tuple[Float[Array, " k"], Float[Array, " n"]]:
    """Noise as loud as the data, and `share` of that spread like the beamformer's output."""
    level = diagonal(covariance).mean()
    beams = jnp.maximum(manifold.scan(covariance), 1e-6 * level)
    return beams * (share * level / beams.sum()), jnp.full(len(covariance), level)


def is_reference(size: int) -> Bool[Array, " n"]:
    """`REFERENCE` as a mask."""
    return jnp.asarray(ramp.is_trusted(REFERENCE, size))


class GridPeaks(NamedTuple):
    """Peaks of the powers, on grid points."""

    index: Array  # type: ignore[assignment]
    found: Bool[Array, " z"]
    shares: Float[Array, "z k"]
    """The powers of the points that are nearest to each peak and within half a beam of it."""

    def filters(self, manifold: Manifold) -> Complex[Array, "z n"]:
        """The rows of P Aᴴ, summed over each source's points. They turn M⁻¹ y into waveforms."""
        return self.shares @ adjoint(manifold.grid_steering)

    def powers(self, manifold: Manifold, surplus: Complex[Array, "n n"]) -> Float[Array, " z"]:
        """The posterior mean square of each waveform, given Q - M⁻¹.

        The sum of the shares would be too low, because one source drives its points in step.
        """
        filters = self.filters(manifold)
        excess = ((filters @ surplus) * filters.conj()).real.sum(axis=1)
        return jnp.maximum(self.shares.sum(axis=1) + excess, 0)


def read_sources(powers: Float[Array, " k"], manifold: Manifold, count: int) -> GridPeaks:
    """The `count` strongest peaks. The papers do not interpolate, so neither does this."""
    peaks = grid_sources(powers, manifold, count)
    distance = jnp.abs(manifold.grid - peaks.directions[:, None])
    distance = jnp.where(peaks.found[:, None], distance, jnp.inf)
    belongs = (distance == distance.min(axis=0)) & (distance < manifold.beamwidth / 2)
    index = jnp.abs(manifold.grid - peaks.directions[:, None]).argmin(axis=1)
    belongs |= (jnp.arange(len(powers)) == index[:, None]) & peaks.found[:, None]
    return GridPeaks(index, peaks.found, jnp.where(belongs, powers, 0))


def variances_on_grid(
    manifold: Manifold, index: Array, powers: Array, noise: Float[Array, " n"], num_snapshots: int
) -> Float[Array, " z"]:
    """Inverse Fisher information, plus the variance of rounding to the grid.

    `noise` is referred to a gain of 1.
    """
    directions, count = manifold.grid[index], len(index)
    response = lax.rsqrt(noise)[:, None] * manifold.steering(directions) * jnp.sqrt(powers)
    slopes = manifold.phase_slopes(directions)
    fisher = num_snapshots * scoring.information(scoring.posterior(response), slopes, False)
    # A source that the data say nothing of is still somewhere in sight.
    vague = 1 + 100 * jnp.finfo(fisher.dtype).eps * diagonal(fisher)
    inverse, _ = invert(add_diagonal(fisher, vague))
    return diagonal(inverse)[:count] + rounding_variances(manifold, index)


def rounding_variances(manifold: Manifold, index: Array) -> Float[Array, " z"]:
    """Of a direction spread evenly over the cell of each of these grid points."""
    before, after = neighbours(manifold.grid, manifold, jnp.nan)
    spacing = jnp.fmin(jnp.abs(before - manifold.grid), jnp.abs(after - manifold.grid))
    return spacing[index] ** 2 / 12


def status_of(run: Run) -> Array:
    """Whether the loop settled, ran out of steps or broke down."""
    unsettled = jnp.where(jnp.isnan(run.change), int(Status.FAILED), int(Status.MAX_STEPS))
    return jnp.where(run.converged, int(Status.OK), unsettled)


def with_gains(fit: Fit, gains: Complex[Array, " n"], manifold: Manifold) -> Fit:
    """The fit with its gains, and with the uncertainty of the ramp that they may hide.

    These methods leave the ramp wherever it stalls, so its distance from the most probable one
    counts as error too.
    """
    phases = jnp.angle(gains)
    weights = ramp.inlier_weights(phases)
    line = ramp.fit_ramp(manifold.offsets, weights, REFERENCE)
    phases, shift = ramp.remove_ramp(phases, line)
    variance = ramp.ramp_variance(phases, manifold.offsets, weights, REFERENCE) + shift[0] ** 2
    return fit._replace(gains=gains, ramp_variance=variance)
