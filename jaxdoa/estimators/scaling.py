"""Turns one trial's raw data into a method's input, at a scale that the precision can hold."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex

from jaxdoa.core.execution import stored
from jaxdoa.core.matrices import apart, diagonal, gram, hermitian, together
from jaxdoa.estimators.contract import Trial

_PROBED_SNAPSHOTS = 4


def from_snapshots(snapshots: Complex[Array, "n l"], needs_snapshots: bool) -> Trial:
    """Scale first, so that squaring neither overflows nor underflows.

    If only the covariance is used, a few snapshots give that scale, and it gives the exact one.
    """
    num_snapshots = snapshots.shape[1]
    if needs_snapshots:
        parts = stored(apart(snapshots))
        unit = _unit(2 * jnp.abs(parts).mean(axis=2).mean())
        scaled, levels = together(parts * (1 / unit)), ((parts * (1 / unit)) ** 2).mean(axis=2)
        return Trial(scaled, gram(scaled) * (1 / num_snapshots), levels.sum(axis=0), unit)
    scaled, covariance, levels, unit = roughly_scaled(snapshots)
    rest = _unit(jnp.sqrt(levels.mean()))
    return Trial(scaled * (1 / rest), covariance * (1 / rest**2), levels / rest**2, unit * rest)


def roughly_scaled(snapshots: Complex[Array, "n l"]) -> Trial:
    """At the scale of a few of the snapshots."""
    num_snapshots = snapshots.shape[1]
    probe = snapshots[:, :: -(-num_snapshots // _PROBED_SNAPSHOTS)]
    unit = _unit((jnp.abs(probe.real) + jnp.abs(probe.imag)).mean(axis=1).mean())
    covariance = gram(scaled := snapshots * (1 / unit)) * (1 / num_snapshots)
    return Trial(scaled, covariance, diagonal(covariance), unit)


def from_covariance(covariance: Complex[Array, "n n"], num_snapshots: int) -> Trial:
    """The snapshots are placeholders, which give their number and are never read."""
    power = _unit(jnp.abs(diagonal(covariance)).mean() + 0 * jnp.abs(covariance).max())
    scaled = hermitian(covariance * (1 / power))
    return Trial(
        jnp.zeros((0, num_snapshots), scaled.dtype), scaled, diagonal(scaled), jnp.sqrt(power)
    )


def _unit(size: Array) -> Array:
    return jax.lax.stop_gradient(jnp.where(size == 0, 1, size))
