"""WF-MUSIC and EG-SBL, reconstructed: directions, then the gains that fit the signal subspace."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Complex, Float

from jaxdoa.core.errors import unknown_name
from jaxdoa.core.loop import iterate
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, adjoint, diagonal, hermitian, rescale, solve, squared
from jaxdoa.core.peaks import highest_peaks
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.inference.sparse import fit_grid
from jaxdoa.estimators.published import grid
from jaxdoa.estimators.standard.sources import describe

_SPLITS = ("count", "energy")
_SIGNAL_SHARE = 0.9
# A pull toward gains of 1, which settles whatever the subspace leaves free.
_REGULARISATION = 1e-4
_LEAST_GAIN = 1e-3
_SBL_STEPS, _SBL_TOLERANCE = 50, 1e-4


class _Found(NamedTuple):
    """What a direction finder sees through a set of gains."""

    spectrum: Float[Array, " k"]
    index: Array  # type: ignore[assignment]
    found: Bool[Array, " z"]


def wf_music(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    *,
    split: str = "count",
    max_steps: int = 30,
    tolerance: float = 1e-4,
) -> Fit:
    """Weiss and Friedlander's alternation of MUSIC with the gains.

    The signal subspace has `num_sources` dimensions, or with `split="energy"` as many as hold 90%
    of the eigenvalues' sum.
    """
    projector = _noise_projector(trial, num_sources, split)

    def search(gains: Array) -> _Found:
        nulls = manifold.scan(rescale(projector, gains.conj())) / squared(gains).sum()
        heights = 1 / jnp.maximum(nulls, jnp.finfo(nulls.dtype).eps)
        return _Found(heights, *highest_peaks(heights, manifold, num_sources))

    return _alternate(trial, manifold, projector, search, max_steps, tolerance)


def eg_sbl(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    *,
    split: str = "count",
    max_steps: int = 30,
    tolerance: float = 1e-4,
) -> Fit:
    """As `wf_music`, with the directions from SBL on the corrected data."""
    projector = _noise_projector(trial, num_sources, split)

    def search(gains: Array) -> _Found:
        powers = fit_grid(
            rescale(trial.covariance, 1 / gains),
            trial.num_snapshots,
            manifold,
            num_sources,
            calibrate=False,
            pooling="white",
            history=False,
            max_steps=_SBL_STEPS,
            tolerance=_SBL_TOLERANCE,
        ).state.powers
        sources = grid.read_sources(powers, manifold, num_sources)
        return _Found(powers, sources.index, sources.found)

    return _alternate(trial, manifold, projector, search, max_steps, tolerance)


def _noise_projector(trial: Trial, num_sources: int, split: str) -> Complex[Array, "n n"]:
    if split not in _SPLITS:
        raise unknown_name("split", split, _SPLITS)
    eigenvalues, vectors = jnp.linalg.eigh(trial.covariance)
    position = jnp.arange(len(vectors))
    if split == "count":
        is_noise = position < len(vectors) - min(num_sources, trial.num_snapshots)
    else:
        is_noise = jnp.cumsum(eigenvalues) <= (1 - _SIGNAL_SHARE) * eigenvalues.sum()
        is_noise |= position == 0
    return hermitian((vectors * is_noise) @ adjoint(vectors))


def _alternate(
    trial: Trial,
    manifold: Manifold,
    projector: Complex[Array, "n n"],
    search: Callable[[Array], _Found],
    max_steps: int,
    tolerance: float,
) -> Fit:
    """Until no gain changes by more than `tolerance`, that is, until the peaks repeat."""

    def present(seen: _Found) -> Array:
        """The snapshots span no more sources than there are snapshots."""
        return seen.found & (jnp.arange(len(seen.found)) < trial.num_snapshots)

    def step(state: tuple[Array, _Found]) -> tuple[tuple[Array, _Found], Array]:
        gains, seen = state
        steering = jnp.where(present(seen), manifold.steering(manifold.grid[seen.index]), 0)
        fitted = subspace_gains(projector, steering)
        return (fitted, search(fitted)), jnp.abs(fitted - gains).max()

    ones = jnp.ones(manifold.num_sensors, projector.dtype)
    run = iterate(step, (ones, search(ones)), tolerance=tolerance, max_steps=max_steps)
    gains, seen = run.state
    corrected = trial._replace(covariance=rescale(trial.covariance, 1 / gains))
    fit = describe(corrected, manifold, manifold.grid[seen.index], present(seen), seen.spectrum)
    fit = fit._replace(
        variances=fit.variances + grid.rounding_variances(manifold, seen.index),
        noise=fit.noise * squared(gains),
        steps=run.steps,
        status=grid.status_of(run),
    )
    return grid.with_gains(fit, gains, manifold)


def subspace_gains(
    projector: Complex[Array, "n n"], steering: Complex[Array, "n z"]
) -> Complex[Array, " n"]:
    """The g that minimises Σ ‖Π (g ∘ a)‖² = gᴴ T g over the sources, with g₀ = 1."""
    cost = projector * (steering @ adjoint(steering)).conj()
    free = ~grid.is_reference(len(cost))
    system = add_diagonal(
        cost * (free[:, None] & free), ~free + _REGULARISATION * diagonal(cost).mean()
    )
    gains = 1 - solve(system, (free * cost.sum(axis=1))[:, None])[:, 0]
    return jnp.where(squared(gains) < _LEAST_GAIN**2, _LEAST_GAIN, gains)
