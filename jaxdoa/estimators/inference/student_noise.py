"""Learns the scales and the tails of Student-t noise."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxdoa.core.matrices import (
    squared_parts,
)
from jaxdoa.models import student

# The tail index 2 / ν is what the updates move. Its range is ν = 100, nearly Gaussian, to ν = ½.
_TAIL_RANGE = (0.02, 4.0)
# A Gaussian prior holds it near ν = 2 when there are too few samples to tell.
_TAIL_PRIOR_MEAN = 1.0
_TAIL_PRIOR_PRECISION = 16.0
# The precision of a sensor's log-scale about the others', in snapshots.
SCALE_POOLING = 4.0
_FAINTEST_POWER = 1e-12
# Less than this is lost in rounding when it is worked out from the weights.
_LEAST_ENERGY = 1e-4


class StudentNoise(NamedTuple):
    levels: Float[Array, " n"]
    """The squared scale at each sensor."""
    dof: Float[Array, ""]
    weights: Float[Array, "n l"]
    """One row if the sensors share each snapshot's weight."""


def mean_of(samples: Float[Array, "n l"]) -> Float[Array, ""]:
    """XLA sums along rows far faster than over a whole matrix."""
    return lax.optimization_barrier(samples.mean(axis=1)).mean()


def find_gaps(snapshots: Float[Array, "2 n l"]) -> Float[Array, " l"]:
    """1 for a snapshot of zeros, which counts as ordinary noise and not as a perfect fit."""
    ones = jnp.ones(snapshots.shape[1], snapshots.dtype)
    return (ones @ squared_parts(snapshots) == 0).astype(ones.dtype)


def typical_logs(samples: Float[Array, "2 n l"], gaps: Float[Array, " l"]) -> Float[Array, " n"]:
    """The mean log-power in each row, outside the gaps. Impulses hardly move it."""
    logs = jnp.log(squared_parts(samples) + _FAINTEST_POWER) @ (1 - gaps)
    return logs / jnp.maximum((1 - gaps).sum(), 1)


def step_noise(
    noise: StudentNoise, energy: Array, mean_weight: Array, mean_log_weight: Array, leverage: Array
) -> tuple[Array, Array]:
    """A scoring step on the tail index and the common log-scale, which trade off, together.

    `noise` holds the weights for this `energy`. Returns the step in each log-scale, and the new ν.
    """
    (size, num_snapshots), half = energy.shape, noise.dof / 2
    group = size // len(noise.weights)
    tail_score = student.tail_score(noise.dof, mean_weight, mean_log_weight, group)
    # A sample's own weight tells its energy, which then need not be kept.
    own_scores = jnp.maximum(half * (1 - noise.weights.mean(axis=1)), _LEAST_ENERGY - 1)
    scale_scores = own_scores if group == 1 else (noise.weights * energy).mean(axis=1) - 1
    on_tail, on_scale, mixed = student.information(noise.dof, group)
    tail, tail_score = 1 / half, -tail_score * half**2
    on_tail, mixed = on_tail * half**4, -mixed * half**2
    common = group * scale_scores.mean() / jnp.maximum(1 - leverage, 0.25)
    prior = _TAIL_PRIOR_PRECISION * group / (size * num_snapshots)
    gradient = tail_score - mixed / on_scale * common + prior * (_TAIL_PRIOR_MEAN - tail)
    step = jnp.clip(gradient / (on_tail - mixed**2 / on_scale + prior), -0.5, 0.5)
    new_tail = jnp.clip(tail + step, *_TAIL_RANGE)

    pooling, total = SCALE_POOLING / num_snapshots, half + group
    own = jnp.log1p(scale_scores) - pooling * jnp.log(noise.levels)
    own = (own - own.mean()) / ((total - 1) / (total + 1) + pooling)
    return jnp.clip((common - mixed * (new_tail - tail)) / on_scale + own, -2, 2), 2 / new_tail
