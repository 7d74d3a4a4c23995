"""The conventional beamformer: delay, sum, and look for the loudest directions."""

import jax.numpy as jnp

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.peaks import highest_peaks, vertices
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.standard.search import (
    Minima,
    following,
    form_of,
    lowest_distinct,
    polish,
    spare_starts,
)
from jaxdoa.estimators.standard.sources import describe


def cbf(trial: Trial, manifold: Manifold, num_sources: int) -> Fit:
    """The highest peaks of aᴴ R a / N²."""
    spectrum = (manifold.scan(trial.covariance) / manifold.num_sensors**2).clip(0)
    peaks = highest_peaks(spectrum, manifold, num_sources + spare_starts(manifold))
    form, found = form_of(-trial.covariance), peaks.found
    directions, values = polish(form, manifold, vertices(spectrum, manifold, peaks.index))
    if len(found) > num_sources:
        values = jnp.where(found & manifold.in_sector(directions), values, jnp.inf)
        directions, values = lowest_distinct(Minima(directions, values), manifold, num_sources)
        found = jnp.isfinite(values)
    return describe(trial, manifold, following(form, manifold, directions), found, spectrum)
