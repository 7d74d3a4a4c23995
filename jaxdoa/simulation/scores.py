"""How one trial's answer compares with the truth.

An error is a difference of angles on a line, the shorter way round between azimuths, and with
unknown elevations the angle along the sphere.
"""

from itertools import permutations
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Int

from jaxdoa.bounds.directions import ramp_is_free
from jaxdoa.core.geometry import steering
from jaxdoa.core.loop import choose
from jaxdoa.core.matrices import add_diagonal, phasor, solve, squared
from jaxdoa.simulation.draw import vectors_toward
from jaxdoa.simulation.scenario import Scenario
from jaxdoa.simulation.trials import Truth

NORMAL_95 = 1.959964
_MOST_SOURCES_TO_ENUMERATE = 5
_RAMPS_PER_BEAMWIDTH = 3
# Along each axis of a line, a plane and a volume.
_MOST_BEAMWIDTHS_OF_RAMP = {1: 80, 2: 5, 3: 2}


class Answer(NamedTuple):
    """What is scored of an estimate. Whatever a method does not give is NaN."""

    angles: Float[Array | np.ndarray, "... sources"]
    std: Float[Array | np.ndarray, "... sources"]
    gains: Complex[Array | np.ndarray, "... sensors"]
    steps: Float[Array | np.ndarray, "..."]
    elevations: Any = None
    """None, as is their standard error, unless they are unknown."""
    elevation_std: Any = None


class Rules(NamedTuple):
    """What scoring needs to know of a scenario."""

    axes: Float[np.ndarray, "d 3"]
    """The directions in which the sensors spread, and a ramp can run."""
    offsets: Float[Any, "n d"]
    """Wavelengths along them from the mean of the `reference` sensors, about which a ramp turns."""
    reference: Any
    """The trusted sensors, or all if there are none. They set the gains' common factor."""
    ramp_is_free: bool
    ramps: Float[Any, "d k"]
    """The shifts of the direction cosines to search."""
    outlier_degrees: float


def make_rules(scenario: Scenario) -> Rules:
    array, trusted = scenario.array.build(), set(scenario.errors.trusted)
    reference = np.isin(np.arange(len(array)), list(trusted or range(len(array))))
    axes = array.axis[None] if array.is_line else array.principal_axes
    offsets = array.coordinates @ axes.T

    def shifts(extent: float) -> np.ndarray:
        # Up to 1 in a cosine. Whole powers of two, so that few geometries compile again.
        span = min(1.0, _MOST_BEAMWIDTHS_OF_RAMP[len(axes)] / extent)
        reach = 2 ** int(np.ceil(np.log2(1 + _RAMPS_PER_BEAMWIDTH * span * extent)))
        return np.linspace(-span, span, 2 * reach + 1)

    return Rules(
        axes,
        offsets - offsets[reference].mean(axis=0),
        reference,
        ramp_is_free(array, trusted),
        np.reshape(np.meshgrid(*map(shifts, np.ptp(offsets, axis=0))), (len(axes), -1)),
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

    order, distance, squares = _match(answer, truth)
    found = jnp.isfinite(distance)
    errors = jnp.where(found, _offset(answer.angles[order], truth), jnp.nan)
    itself = answer._replace(angles=truth.angles)
    if answer.elevations is not None:
        itself = itself._replace(elevations=truth.elevations)
    nearest = jnp.where(jnp.eye(len(order), dtype=bool), jnp.inf, _apart(itself, truth)).min(axis=1)
    std = answer.std[order]
    covered = (jnp.abs(errors) <= NORMAL_95 * std).mean()
    if answer.elevations is not None:
        misses = jnp.abs(answer.elevations[order] - truth.elevations)
        covered = (covered + (misses <= NORMAL_95 * answer.elevation_std[order]).mean()) / 2
    return {
        "rmse": squares.mean(),
        "rmse_ramp_out": _match(answer, moved)[2].mean(),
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


def _match(answer: Answer, truth: Truth) -> tuple[Array, Array, Array]:
    """For each true source: which estimate is its own, how far off, and the square charged."""
    apart = _apart(answer, truth)
    # A missing estimate costs the same wherever it goes, so it takes the source that is left over.
    order = _assign(jnp.where(jnp.isfinite(apart), apart**2, 0))
    distance = jnp.take_along_axis(apart, order[:, None], axis=1)[:, 0]
    squares = jnp.where(jnp.isfinite(distance), distance**2, _guess_error(answer, truth))
    return order, distance, squares


def _assign(cost: Float[Array, "z z"]) -> Int[Array, " z"]:
    """The column for each row that makes the total cost least."""
    count = len(cost)
    if count <= _MOST_SOURCES_TO_ENUMERATE:
        orders = np.array(list(permutations(range(count))))
        return jnp.asarray(orders)[cost[np.arange(count), orders].sum(axis=1).argmin()]
    from optax.assignment import hungarian_algorithm

    rows, columns = hungarian_algorithm(cost)
    return columns[jnp.argsort(rows)]


def _offset(angles: Any, truth: Truth) -> Array:
    """Signed degrees, with the true sources on the last axis."""
    gaps = angles - truth.angles
    return gaps if truth.elevations is None else gaps - 360 * jnp.round(gaps / 360)


def _apart(answer: Answer, truth: Truth) -> Float[Array, "true found"]:
    if answer.elevations is None:
        return jnp.abs(_offset(answer.angles[:, None], truth)).T
    found = vectors_toward(jnp.asarray(answer.angles), answer.elevations)[:, None]
    true = vectors_toward(truth.angles, truth.elevations)[:, :, None]
    # An arc cosine would lose small angles.
    chords = (jnp.linalg.norm(x, axis=0) for x in (found - true, found + true))
    return jnp.rad2deg(2 * jnp.arctan2(*chords))


def _guess_error(answer: Answer, truth: Truth) -> Array | float:
    """The mean squared error of a guess drawn uniformly: on 0 to 180, the circle or the sphere."""
    if truth.elevations is None:
        return 180**2 / 12 + (truth.angles - 90) ** 2
    return 180**2 * (1 / 3 if answer.elevations is None else 1 / 2 - 2 / np.pi**2)


def _move(truth: Truth, ramp: Float[Array, " d"], rules: Rules) -> Truth:
    """The other truth, with this ramp in its gains, that gives the same data, or the nearest."""
    vectors, elevations = vectors_toward(truth.angles, truth.elevations), None
    if truth.elevations is None:
        angles = jnp.rad2deg(jnp.arccos(jnp.clip(vectors - ramp, -1, 1)))
    else:
        vectors -= (ramp @ rules.axes)[:, None]
        if len(ramp) == 2:
            normal = jnp.cross(*rules.axes)
            above = normal @ vectors
            rest = jnp.sqrt(jnp.maximum(1 - squared(rules.axes @ vectors).sum(axis=0), 0))
            # A source in the plane goes to its upper side, which is the one that is searched.
            side = jnp.where(jnp.abs(above) < 1e-6, normal[2], above)
            vectors += normal[:, None] * (jnp.copysign(rest, side) - above)
        x, y, z = vectors
        angles, elevations = jnp.rad2deg(
            jnp.arctan2(jnp.stack([y, z]), jnp.stack([x, jnp.hypot(x, y)]))
        )
    gains = truth.gains * phasor(2 * jnp.pi * rules.offsets @ ramp)
    return choose((ramp == 0).all(), truth, Truth(angles, gains, truth.noise, elevations))


def _ramp_between(found: Array, truth: Array, rules: Rules) -> Float[Array, " d"]:
    """The least-squares slope, as a shift of the cosines, of the phases of found / truth."""
    ratio = found * truth.conj()
    heard = ratio != 0
    turns = jnp.where(heard, phasor(jnp.angle(ratio)), 0)
    # The phases wrap, so a search comes first. Of ramps that alias, it takes the gentlest.
    fits = squared(turns @ steering(rules.offsets, rules.ramps).conj())
    coarse = rules.ramps[:, (fits * (1 - 0.01 * jnp.abs(rules.ramps).sum(axis=0))).argmax()]
    left = turns * phasor(-2 * jnp.pi * rules.offsets @ coarse)
    phases = jnp.angle(left * left.sum().conj())
    reference = rules.reference & heard
    common = (phases * reference).sum() / jnp.maximum(reference.sum(), 1)
    arms = rules.offsets.T * heard
    slope = solve(add_diagonal(arms @ arms.T, 1e-30), arms @ (phases - common)[:, None])[:, 0]
    return jnp.where((jnp.angle(ratio) == 0).all(), 0, coarse + slope / (2 * jnp.pi))


def _gain_error(found: Array, truth: Array, rules: Rules) -> Array:
    """The mean of |error|², apart from the common factor that no data can reveal."""
    reference = found * rules.reference
    factor = jnp.vdot(reference, truth) / squared(reference).sum()
    return squared(factor * found - truth).mean()
