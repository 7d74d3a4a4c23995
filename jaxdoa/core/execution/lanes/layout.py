"""Where a value that differs between lanes has its extra axis."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

# Rows this long, such as a sensor's snapshots, fill the vector units without help.
_LONG_ROW = 96


def lane_axis(variable: Any) -> int:
    """Last, but first for a matrix with long rows."""
    shape = variable.aval.shape
    return 0 if len(shape) > 1 and shape[-1] >= _LONG_ROW and shape[-1] > shape[-2] else -1


def is_varying(value: Any, variable: Any) -> bool:
    return jnp.ndim(value) > variable.aval.ndim


def in_all_lanes(values: Sequence[Any], variables: Sequence[Any], active: Any) -> list[Array]:
    def spread(x: Any, variable: Any) -> Array:
        shape, lanes = variable.aval.shape, len(active)
        if lane_axis(variable) == 0:
            return lax.broadcast(x, (lanes,))
        return lax.broadcast_in_dim(x, (*shape, lanes), range(len(shape)))

    return [x if is_varying(x, v) else spread(x, v) for x, v in zip(values, variables, strict=True)]


def at(x: Array, index: Any, axis: int = 0) -> Array:
    """One entry along `axis`, as a slice. The index may be traced, but not negative."""
    return lax.dynamic_index_in_dim(
        x, index, axis % x.ndim, keepdims=False, allow_negative_indices=False
    )
