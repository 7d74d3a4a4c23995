"""Forward-backward averaging and spatial smoothing, which decorrelate coherent sources."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Complex, Float

from jaxdoa.core.errors import InputError
from jaxdoa.core.manifold import Manifold


class Averaged(NamedTuple):
    """A subarray's covariance in channel order, padded with zeros to fit the whole manifold."""

    covariance: Complex[Array, "n n"]
    used: Float[Array, " n"]
    """1 for the subarray's channels, which are the first along the axis, and 0 for the rest."""


def average(
    covariance: Complex[Array, "n n"],
    manifold: Manifold,
    num_sources: int,
    forward_backward: bool,
    smoothing: int,
) -> Averaged:
    """The mean over `smoothing + 1` shifted subarrays, and over their mirror images if asked."""
    _check(manifold, num_sources, forward_backward, smoothing)
    if not (forward_backward or smoothing):
        return Averaged(covariance, jnp.ones(len(covariance), manifold.grid.dtype))
    size, order = manifold.num_sensors - smoothing, manifold.order
    assert order is not None
    ordered = covariance[order][:, order]

    def add_subarray(shift: Array, total: Array) -> Array:
        return total + lax.dynamic_slice(ordered, (shift, shift), (size, size))

    mean = lax.fori_loop(1, smoothing + 1, add_subarray, ordered[:size, :size]) / (smoothing + 1)
    if forward_backward:
        mean = (mean + mean[::-1, ::-1].conj()) / 2
    place = jnp.argsort(order)
    padded = jnp.pad(mean, (0, smoothing))[place][:, place]
    return Averaged(padded, (place < size).astype(manifold.offsets.dtype))


def _check(manifold: Manifold, num_sources: int, forward_backward: bool, smoothing: int) -> None:
    if forward_backward and not manifold.is_symmetric:
        raise InputError(
            "forward_backward needs distant sources, and identical sensors on a line that is "
            "symmetric about its centre. For coherent sources on any array, use ml."
        )
    if smoothing and not manifold.is_uniform:
        raise InputError(
            "smoothing needs distant sources, and identical, evenly spaced sensors on a line. For "
            "coherent sources on any array, use ml."
        )
    most = manifold.num_sensors - num_sources - 1
    if smoothing > most:
        raise InputError(
            f"smoothing must leave more sensors than sources: with {manifold.num_sensors} sensors "
            f"and {num_sources} sources it can be at most {most}, not {smoothing}."
        )
