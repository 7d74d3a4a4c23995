"""`cbf`, `srp-phat` and `music` over a band: a spectrum for each bin, summed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Complex, Float

from jaxdoa.core.execution import vmap_inner
from jaxdoa.core.manifold import Directions, Manifold
from jaxdoa.core.matrices import add_diagonal, adjoint, diagonal, gram, invert, unit_phasor
from jaxdoa.core.peaks import highest_peaks, vertices
from jaxdoa.estimators.contract import Fit
from jaxdoa.estimators.inference.scoring import information, posterior
from jaxdoa.estimators.standard.search import polish
from jaxdoa.estimators.standard.subspace import rounding_level, signal_subspace
from jaxdoa.estimators.wideband.contract import Band, BandFit, over_grids
from jaxdoa.estimators.wideband.detection import examine, threshold

# Bins without a source have no subspace to converge to, and would hold up all the others.
_SUBSPACE_SLACK = 400


def cbf(
    band: Band, manifold: Manifold, num_sources: int, *, false_alarm: float | None = None
) -> BandFit:
    """The highest peaks of the power in a delay-and-sum beam."""
    covariances = band.loudness[:, None, None] * band.trials.covariance
    return _tested(_steer(band, manifold, num_sources, covariances), band, manifold, false_alarm)


def srp_phat(
    band: Band, manifold: Manifold, num_sources: int, *, false_alarm: float | None = None
) -> BandFit:
    """`cbf` on the snapshots' phases alone, so that every bin and snapshot counts the same."""
    found = _steer(band, manifold, num_sources, _coherences(band))
    return _tested(found, band, manifold, false_alarm)


def loudest_phases(band: Band, manifold: Manifold) -> Directions:
    """Roughly, the first direction that `srp_phat` would give."""
    spectrum = _scan(band, _coherences(band)).sum(axis=0)
    return vertices(spectrum, manifold, highest_peaks(spectrum, manifold, 1).index)


def _coherences(band: Band) -> Complex[Array, "b n n"]:
    bins, _, num_snapshots = band.trials.snapshots.shape
    return jax.vmap(gram)(unit_phasor(band.trials.snapshots)) / (bins * num_snapshots)


def music(
    band: Band, manifold: Manifold, num_sources: int, *, false_alarm: float | None = None
) -> BandFit:
    """The highest peaks of the bins' MUSIC spectra, each scaled to a highest value of 1."""
    size, num_snapshots = manifold.num_sensors, band.num_snapshots / _SUBSPACE_SLACK

    def projector(covariance: Array) -> Array:
        basis = signal_subspace(covariance, num_sources, num_snapshots).basis  # type: ignore[arg-type]
        # A bin of zeros has a flat spectrum. The floor is for one without noise.
        return add_diagonal(-basis @ adjoint(basis), 1 + 8 * jnp.finfo(basis.dtype).eps)

    projectors = _in_lanes(projector, band.trials.covariance)
    floor = size * jnp.finfo(projectors.dtype).eps
    nulls = jnp.maximum(_scan(band, projectors), floor)
    deepest = nulls.min(axis=1, keepdims=True)
    spectrum = (deepest / nulls).mean(axis=0)
    peaks = highest_peaks(spectrum, manifold, num_sources)
    starts = vertices(-1 / spectrum, manifold, peaks.index)
    # The spectrum's gradient weighs each bin's null by deepest / null². That is taken between the
    # grid's points, whose distance from a source would hide the sharpest bins, and is then held,
    # because one bin's spectrum can rise far above the others.
    steering = jax.vmap(lambda x: x.steering(starts))(band.manifolds)
    image = _in_lanes(jnp.matmul, projectors, steering)
    nulls = jnp.maximum((steering.conj() * image).real.sum(axis=1), floor)
    weights = jnp.minimum(deepest, nulls) / nulls**2
    directions = _polish(band, manifold, projectors, weights, starts)
    return _tested(_describe(band, directions, peaks.found, spectrum), band, manifold, false_alarm)


def _tested(found: BandFit, band: Band, manifold: Manifold, false_alarm: float | None) -> BandFit:
    """With only the peaks that stand out of the noise marked valid."""
    if false_alarm is None:
        return found
    fit, levels = found.fit, band.trials.levels
    merits = jnp.where(fit.valid, fit.powers, -jnp.inf)
    least = threshold(false_alarm, manifold)
    # A sensor's level is the only measure of its noise that these methods have.
    by_sensor = levels.mean(axis=0)
    by_sensor = jnp.maximum(by_sensor, by_sensor.mean() / 100) + 1e-12
    ones = jnp.ones(levels.shape, band.trials.covariance.dtype)
    tests = examine(band, fit.directions, merits, ones, by_sensor * ones.real, least)
    valid = fit.valid & (tests.margins > 0) & (fit.powers > 0)
    return found._replace(fit=fit._replace(valid=valid, expects_all=False))


def _steer(
    band: Band, manifold: Manifold, count: int, matrices: Complex[Array, "b n n"]
) -> BandFit:
    spectrum = _scan(band, matrices).sum(axis=0).clip(0) / manifold.num_sensors**2
    peaks = highest_peaks(spectrum, manifold, count)
    starts = vertices(spectrum, manifold, peaks.index)
    directions = _polish(band, manifold, matrices, -jnp.ones_like(band.relative)[:, None], starts)
    return _describe(band, directions, peaks.found, spectrum)


def _scan(band: Band, matrices: Complex[Array, "b n n"]) -> Float[Array, "b k"]:
    return over_grids(lambda matrix, manifold: manifold.scan(matrix), band.manifolds, matrices)


def _in_lanes(function: Callable[..., Any], *stacked: Array) -> Any:
    """`jax.vmap` over bins, in the layout that is quick for small matrices."""
    last = (jnp.moveaxis(x, 0, -1) for x in stacked)
    return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), vmap_inner(function)(*last))


def _polish(
    band: Band, manifold: Manifold, matrices: Array, weights: Float[Array, "b z"], starts: Array
) -> Array:
    """The minima of Σ weight aᴴ matrix a, with the bins as parts of one long array."""
    form = Partial(_blockwise, matrices, weights)
    return polish(form, manifold, starts, _JoinedBins(band.manifolds)).directions


class _JoinedBins(NamedTuple):
    manifolds: Manifold

    def steering(self, directions: Directions) -> Complex[Array, "b*n z"]:
        by_bin = jax.vmap(lambda x: x.steering(directions))(self.manifolds)
        return by_bin.reshape(-1, directions.shape[-1])

    def phase_slopes(self, directions: Directions) -> Array:
        by_bin = jax.vmap(lambda x: x.phase_slopes(directions), out_axes=directions.ndim - 1)
        return by_bin(self.manifolds).reshape(*directions.shape[:-1], -1, directions.shape[-1])


def _blockwise(matrices: Array, weights: Float[Array, "b z"], columns: Array) -> Array:
    """The columns come in groups, with one for each source."""
    bins, size, _ = matrices.shape
    image = _in_lanes(jnp.matmul, matrices, columns.reshape(bins, size, -1))
    weighted = image.reshape(bins, -1, weights.shape[1]) * weights[:, None]
    return weighted.reshape(columns.shape)


def _describe(band: Band, directions: Array, valid: Array, spectrum: Array) -> BandFit:
    """Powers and white noise by least squares in each bin, and the bound that they imply."""
    size, count = band.trials.levels.shape[1], directions.size

    def for_bin(covariance: Array, steering: Array, slopes: Array) -> tuple[Array, ...]:
        unmix = invert(add_diagonal(adjoint(steering) @ steering, 1e-4 * size))[0]
        heard = unmix @ (adjoint(steering) @ (covariance @ steering))
        outside = diagonal(covariance).sum() - diagonal(heard).sum()
        noise = jnp.maximum(outside, rounding_level(covariance) + 1e-12) / (size - len(unmix))
        powers = (diagonal(heard @ unmix) - noise * diagonal(unmix)).clip(0)
        fisher = information(posterior(steering * jnp.sqrt(powers / noise)), slopes, False)
        return powers, noise, fisher[:count, :count]

    steering = jax.vmap(lambda x: x.steering(directions))(band.manifolds)
    slopes = jax.vmap(lambda x: x.phase_slopes(directions))(band.manifolds)
    powers, noise, fishers = _in_lanes(for_bin, band.trials.covariance, valid * steering, slopes)
    bound = invert(add_diagonal(band.num_snapshots * fishers.sum(axis=0), 1.0))[0]
    powers *= band.loudness[:, None]
    fit = Fit(
        directions=directions,
        variances=diagonal(bound).reshape(directions.shape),
        powers=powers.sum(axis=0),
        noise=jnp.full(size, band.loudness @ noise),
        spectrum=spectrum,
        valid=valid,
    )
    return BandFit(fit, powers, jnp.zeros_like(fit.noise))
