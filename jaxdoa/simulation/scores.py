"""How one trial's answer compares with the truth.

Only `_offset`, `_guess_error` and `_move` know that a direction is an angle from a line.
"""

from itertools import permutations
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Int

from jaxdoa.core.geometry import steering
from jaxdoa.core.matrices import phasor, squared
from jaxdoa.simulation.scenario import Scenario
from jaxdoa.simulation.trials import Truth

NORMAL_95 = 1.959964
_MOST_SOURCES_TO_ENUMERATE = 5
_RAMPS_PER_BEAMWIDTH = 3
_MOST_BEAMWIDTHS_OF_RAMP = 80


class Answer(NamedTuple):
    """What is scored of an estimate. Whatever a method does not give is NaN."""

    angles: Float[Array | np.ndarray, "... sources"]
    std: Float[Array | np.ndarray, "... sources"]
    gains: Complex[Array | np.ndarray, "... sensors"]
    steps: Float[Array | np.ndarray, "..."]


class Rules(NamedTuple):
    """What scoring needs to know of a scenario."""

    offsets: Any
    """Wavelengths from the mean of the `reference` sensors, about which a ramp turns."""
    reference: Any
    """The trusted sensors, or all if there are none. They set the gains' common factor."""
    ramp_is_free: bool
    ramps: Any
    """The shifts of cos(angle) to search."""
    outlier_degrees: float


def make_rules(scenario: Scenario) -> Rules:
    array, trusted = scenario.array.build(), set(scenario.errors.trusted)
    reference = np.isin(np.arange(len(array)), list(trusted or range(len(array))))
    # Up to a shift of 1 in cos(angle). Whole powers of two, so that few geometries compile again.
    span = min(1.0, _MOST_BEAMWIDTHS_OF_RAMP / array.aperture)
    reach = 2 ** int(np.ceil(np.log2(1 + _RAMPS_PER_BEAMWIDTH * span * array.aperture)))
    return Rules(
        array.offsets - array.offsets[reference].mean(),
        reference,
        len(trusted) < 2,
        np.linspace(-span, span, 2 * reach + 1),
        scenario.outlier_degrees,
    )


@jax.jit
def score_chunk(answers: Answer, truths: Truth, rules: Rules) -> dict[str, Array]:
    """Each trial's term of each score. A NaN term is left out of that score."""
    with jax.default_matmul_precision("highest"):
        return jax.vmap(_score, (0, 0, None))(answers, truths, rules)


def _score(answer: Answer, truth: Truth, rules: Rules) -> dict[str, Array]:
    # A method that gives no gains, or breaks down, has left the array uncalibrated.
    usable = jnp.isfinite(answer.gains).all() & (answer.gains * rules.reference != 0).any()
    gains = jnp.where(usable, answer.gains, 1)
    ramp = jnp.where(rules.ramp_is_free, _ramp_between(gains, truth.gains, rules), 0)
    moved = _move(truth, ramp, rules)

    order, errors, squares = _match(answer.angles, truth.angles)
    found, distance = jnp.isfinite(errors), jnp.abs(errors)
    apart = jnp.abs(_offset(truth.angles, truth.angles[:, None]))
    nearest = jnp.where(jnp.eye(len(apart), dtype=bool), jnp.inf, apart).min(axis=1)
    std = answer.std[order]
    covered = (distance <= NORMAL_95 * std).mean()
    return {
        "rmse": squares.mean(),
        "rmse_ramp_out": _match(answer.angles, moved.angles)[2].mean(),
        "source_rmse": squares,
        "bias": errors,
        "resolution_rate": (distance < nearest / 2).all(),
        "outlier_rate": ~(distance <= rules.outlier_degrees).all(),
        "failure_rate": ~found.all(),
        "gain_rmse": _gain_error(gains, truth.gains, rules),
        "gain_rmse_ramp_out": _gain_error(gains, moved.gains, rules),
        "coverage": covered,
        "gave_std": jnp.isfinite(std).any(),
        "steps": jnp.asarray(answer.steps),
    }


def _match(found: Any, truth: Array) -> tuple[Array, Array, Array]:
    """For each true source: which estimate is its own, the error, and the squared error charged."""
    offsets = _offset(found, truth[:, None])
    # A missing estimate costs the same wherever it goes, so it takes the source that is left over.
    order = _assign(jnp.where(jnp.isfinite(offsets), offsets**2, 0))
    errors = _offset(found[order], truth)
    is_found = jnp.isfinite(errors)
    squares = jnp.where(is_found, errors**2, _guess_error(truth))
    return order, jnp.where(is_found, errors, jnp.nan), squares


def _assign(cost: Float[Array, "z z"]) -> Int[Array, " z"]:
    """The column for each row that makes the total cost least."""
    count = len(cost)
    if count <= _MOST_SOURCES_TO_ENUMERATE:
        orders = np.array(list(permutations(range(count))))
        return jnp.asarray(orders)[cost[np.arange(count), orders].sum(axis=1).argmin()]
    from optax.assignment import hungarian_algorithm

    rows, columns = hungarian_algorithm(cost)
    return columns[jnp.argsort(rows)]


def _offset(found: Array, truth: Array) -> Array:
    return found - truth


def _guess_error(truth: Array) -> Array:
    """The mean squared error of a guess drawn uniformly from 0 to 180 degrees."""
    return 180**2 / 12 + (truth - 90) ** 2


def _move(truth: Truth, ramp: Array, rules: Rules) -> Truth:
    """The other truth, with this ramp in its gains, that gives the very same data."""
    cosines = jnp.clip(jnp.cos(jnp.deg2rad(truth.angles)) - ramp, -1, 1)
    angles = jnp.where(ramp == 0, truth.angles, jnp.rad2deg(jnp.arccos(cosines)))
    gains = truth.gains * phasor(2 * jnp.pi * rules.offsets * ramp)
    return truth._replace(angles=angles, gains=gains)


def _ramp_between(found: Array, truth: Array, rules: Rules) -> Array:
    """The least-squares slope, as a shift in cos(angle), of the phases of found / truth."""
    ratio = found * truth.conj()
    heard = ratio != 0
    turns = jnp.where(heard, phasor(jnp.angle(ratio)), 0)
    # The phases wrap, so a search comes first. Of ramps that alias, it takes the gentlest.
    fits = squared(turns @ steering(rules.offsets, rules.ramps).conj())
    coarse = rules.ramps[(fits * (1 - 0.01 * jnp.abs(rules.ramps))).argmax()]
    left = turns * phasor(-2 * jnp.pi * rules.offsets * coarse)
    phases = jnp.angle(left * left.sum().conj())
    reference = rules.reference & heard
    common = (phases * reference).sum() / jnp.maximum(reference.sum(), 1)
    arms = rules.offsets * heard
    slope = (arms * (phases - common)).sum() / jnp.maximum((arms**2).sum(), 1e-30)
    return jnp.where((jnp.angle(ratio) == 0).all(), 0, coarse + slope / (2 * jnp.pi))


def _gain_error(found: Array, truth: Array, rules: Rules) -> Array:
    """The mean of |error|², apart from the common factor that no data can reveal."""
    reference = found * rules.reference
    factor = jnp.vdot(reference, truth) / squared(reference).sum()
    return squared(factor * found - truth).mean()
