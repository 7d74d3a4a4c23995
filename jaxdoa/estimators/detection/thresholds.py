"""What narrow-band and wide-band `auto` alike ask of a source, and of a fit."""

import jax.numpy as jnp
from jax import Array

FALSE_ALARM = 0.01
"""The default chance that noise alone is reported as a source."""
UNEXPLAINED = 5.0
"""The misfit, in standard deviations, above which a model does not explain the data."""
_MOST_SLOTS_BY_DEFAULT = 8


def default_slots(num_sensors: int, fewest: int = 1) -> int:
    """How many sources are sought if the user does not say. Half the sensors measure the noise."""
    return min(num_sensors - 1, max(fewest, num_sensors // 2), _MOST_SLOTS_BY_DEFAULT)


def deviations(total: Array, terms: Array | float) -> Array:
    """A sum of so many unit exponential `terms`, as a standard normal (Wilson and Hilferty)."""
    variance = 1 / (9 * jnp.maximum(terms, 0.5))
    return (jnp.cbrt(9 * variance * total) - 1 + variance) * variance**-0.5
