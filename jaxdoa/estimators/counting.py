"""The number of sources: by `auto`, or for comparison by the classical criteria."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Int

from jaxdoa.core.errors import InputError, unknown_name
from jaxdoa.core.execution.batching import map_blocks, map_trials
from jaxdoa.core.geometry import SensorArray
from jaxdoa.estimators.api import estimate
from jaxdoa.estimators.checks import checked_snapshots
from jaxdoa.estimators.scaling import from_snapshots
from jaxdoa.estimators.standard.subspace import rounding_level

CRITERIA = ("auto", "aic", "mdl")


def count_sources(
    snapshots: Any, array: SensorArray, criterion: str = "auto", **options: Any
) -> Int[Array, "..."]:
    """How many sources each trial holds. 0 for one that is silent or not finite.

    Args:
        snapshots: Complex, of shape (..., sensors, snapshots). Leading axes are a batch.
        array: The sensors' positions, in the order of the channels.
        criterion: "auto" counts as `estimate` does. "aic" and "mdl" are Wax and Kailath's tests
            of the covariance's eigenvalues, which hold only for independent sources in Gaussian
            noise of one level.
        options: For "auto", those of `estimate`, such as `false_alarm`.
    """
    if not isinstance(criterion, str) or criterion not in CRITERIA:
        raise unknown_name("criterion", criterion, CRITERIA)
    if criterion == "auto":
        return estimate(snapshots, array, "auto", **options).valid.sum(axis=-1)
    if options:
        raise InputError(f"{criterion} takes no options, and {', '.join(options)} was given.")
    snapshots = checked_snapshots(snapshots, array)
    *batch, size, num_snapshots = snapshots.shape
    if num_snapshots < size:
        raise InputError(
            f"{criterion} needs as many snapshots as sensors, {size}, and there are "
            f"{num_snapshots}. Use auto."
        )
    count, trials = partial(_count_each, criterion), snapshots.reshape(-1, size, num_snapshots)
    return (count(trials) if isinstance(trials, Array) else map_blocks(count, trials)).reshape(
        batch
    )


@partial(jax.jit, static_argnums=0)
def _count_each(criterion: str, trials: Any) -> Int[Array, " trials"]:
    with jax.default_matmul_precision("highest"):
        size = trials.shape[1]
        return map_trials(partial(_count, criterion), lambda count: count, trials, size * size)


def _count(criterion: str, snapshots: Complex[Array, "n l"]) -> Int[Array, ""]:
    """The count that leaves the most nearly equal eigenvalues, for the parameters that it costs."""
    size, num_snapshots = snapshots.shape
    covariance = from_snapshots(snapshots, needs_snapshots=False).covariance
    rising = jnp.maximum(jnp.linalg.eigvalsh(covariance), rounding_level(covariance))
    # Relative to the middle one, the sums below keep their digits over many snapshots.
    rising, left = rising / rising[size // 2], jnp.arange(1, size + 1)
    spread = left * jnp.log(jnp.cumsum(rising) / left) - jnp.cumsum(jnp.log(rising))
    price = 1 if criterion == "aic" else jnp.log(num_snapshots) / 2
    costs = num_snapshots * spread + price * (size**2 - left**2)
    return jnp.where(jnp.isfinite(costs).all(), size - 1 - costs.argmin(), 0)
