"""Capon's beamformer: the least output power that still passes each direction undistorted."""

import jax.numpy as jnp
from jax import Array

from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import add_diagonal, diagonal, invert, rescale
from jaxdoa.estimators.contract import Fit, Trial
from jaxdoa.estimators.standard.averaging import average
from jaxdoa.estimators.standard.search import deepest_nulls, form_of
from jaxdoa.estimators.standard.sources import describe
from jaxdoa.estimators.standard.subspace import rounding_level

_LEAST_LOADING_IN_ROUNDINGS = 10


def mvdr(
    trial: Trial,
    manifold: Manifold,
    num_sources: int,
    *,
    forward_backward: bool = False,
    smoothing: int = 0,
    loading: float | Array = 0.0,
) -> Fit:
    """The highest peaks of 1 / aᴴ R⁻¹ a.

    `loading` times a sensor's mean power is added to R's diagonal, but never so little that
    rounding would decide the inverse of a singular R.
    """
    covariance, used = average(trial.covariance, manifold, num_sources, forward_backward, smoothing)
    least = _LEAST_LOADING_IN_ROUNDINGS * rounding_level(covariance)
    load = jnp.maximum(loading * diagonal(trial.covariance).mean(), least)
    precision = rescale(invert(add_diagonal(covariance, load))[0], used)
    nulls = manifold.scan(precision)
    directions, found = deepest_nulls(form_of(precision), nulls, manifold, num_sources)
    # No beam puts out more than the loudest eigenvector, whatever rounding says.
    spectrum = 1 / jnp.maximum(nulls, used.sum() / (diagonal(covariance).sum() + load))
    return describe(trial, manifold, directions, found, spectrum)
