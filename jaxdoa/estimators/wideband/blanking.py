"""Takes impulses out of the snapshots: values that one sensor has and the others do not."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.matrices import squared

# Over the geometric mean of the power. Gaussian noise passes this once in a million values.
_IMPULSE_RATIO = 25.0
_DEEPEST_FADE = 1e-4


def without_impulses(
    snapshots: Complex[Array, "b n l"],
) -> tuple[Complex[Array, "b n l"], Float[Array, ""]]:
    """The snapshots with zeros for impulses, and their share. A click that all hear is kept."""
    # Scaled first, so that squaring neither overflows nor underflows.
    unit = (jnp.abs(snapshots.real) + jnp.abs(snapshots.imag)).mean(axis=2).mean(axis=1)
    powers = squared(snapshots * (1 / jnp.where(unit == 0, 1, unit))[:, None, None])
    logs = jnp.log(powers + _DEEPEST_FADE * powers.mean(axis=1, keepdims=True) + 1e-12)
    by_snapshot = logs.mean(axis=1, keepdims=True)
    by_sensor = (logs - by_snapshot).mean(axis=2, keepdims=True).mean(axis=0).clip(0)
    usual = jnp.maximum(by_snapshot, by_snapshot.mean(axis=2, keepdims=True)) + by_sensor
    impulses = logs > usual + jnp.log(_IMPULSE_RATIO)
    share = impulses.mean(axis=2, dtype=logs.dtype).mean()
    return snapshots * (~impulses / (1 - share)), share
