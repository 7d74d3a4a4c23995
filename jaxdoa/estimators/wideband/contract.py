"""What a wide-band method is given, and what it gives back. Methods are written for one trial."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
from jax import Array, lax
from jaxtyping import Complex, Float

from jaxdoa.core.manifold import Manifold
from jaxdoa.estimators.contract import Fit, Trial

# Steering vectors for the whole grid in every bin are kept only up to this many elements.
_STORED_ELEMENTS = 2**22


class Band(NamedTuple):
    """One trial. Each bin is scaled by itself, and is one row of `trials` and of `manifolds`."""

    trials: Trial
    manifolds: Manifold
    relative: Float[Array, " b"]
    """Each frequency over the reference."""
    loudness: Float[Array, " b"]
    """What each bin's powers are multiplied by, to be in the units of the answer."""
    width: Float[Array, ""]
    """Of a bin, over the reference. 0 if each holds a single frequency."""
    start: Float[Array, "*d z"]
    """Directions to start from. NaN for a source that is still to be found."""
    fields: Any
    """The coherences of diffuse fields, of shape (2, b, n, n). None unless sources are tested."""
    rejected: Array | None
    """The share of the snapshots' values that were taken out as impulses."""

    @property
    def num_snapshots(self) -> int:
        return self.trials.snapshots.shape[-1]


class BandFit(NamedTuple):
    """A `Fit` whose powers, noise and spectrum are totals, and whose gains are at the reference."""

    fit: Fit
    bin_powers: Float[Array, "b z"]
    lags: Float[Array, " n"]
    """Each sensor's delay, in radians at the reference."""


def bin_grids(manifold: Manifold, ratios: Float[Array, " b"]) -> Complex[Array, "b n k"] | None:
    """The grid's steering vectors at each of these multiples of its frequency, if they fit."""
    if len(ratios) * manifold.grid_steering.size > _STORED_ELEMENTS:
        return None
    return jax.vmap(manifold.scaled)(ratios).grid_steering


def bin_manifolds(manifold: Manifold, ratios: Float[Array, " b"], grids: Any) -> Manifold:
    """The manifold at each of these multiples of its frequency, stacked, with `bin_grids`."""
    return replace(jax.vmap(manifold.scaled)(ratios), grid_steering=grids)


def over_grids(function: Callable[..., Any], manifolds: Manifold, *stacked: Any) -> Any:
    """`function(*arguments, manifold)` for each bin, in bounded memory though it scans the grid."""
    if manifolds.grid_steering is not None:
        return jax.vmap(function)(*stacked, manifolds)
    return lax.map(lambda x: function(*x[1], x[0].scaled(1.0)), (manifolds, stacked))
