"""How one trial's answer compares with the truth."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.bounds.directions import ramp_is_free
from jaxdoa.core.geometry import steering
from jaxdoa.core.loop import choose
from jaxdoa.core.matrices import add_diagonal, phasor, solve, squared
from jaxdoa.core.result import Estimate
from jaxdoa.simulation.draw import vectors_toward
from jaxdoa.simulation.matching import count_hits, distances, guess_error, match, offsets
from jaxdoa.simulation.scenario import Scenario
from jaxdoa.simulation.trials import Truth

NORMAL_95 = 1.959964
# An exact gain has an interval of no width, which rounding must not miss.
_ROUNDING = 1e-6
_RAMPS_PER_BEAMWIDTH = 3
# Along each axis of a line, a plane and a volume.
_MOST_BEAMWIDTHS_OF_RAMP = {1: 80, 2: 5, 3: 2}


class Answer(NamedTuple):
    """What is scored of an estimate. Whatever a method does not give is NaN."""

    angles: Float[Array | np.ndarray, "... slots"]
    """There may be more slots than sources, or fewer."""
    std: Float[Array | np.ndarray, "... slots"]
    gains: Complex[Array | np.ndarray, "... sensors"]
    steps: Float[Array | np.ndarray, "..."]
    elevations: Any = None
    """None, as is their standard error, unless they are unknown."""
    elevation_std: Any = None
    gain_std: Any = None
    """None, as is `phase_std`, if the method gives no intervals for its gains."""
    phase_std: Any = None


def answer_of(found: Estimate, scenario: Scenario) -> Answer:
    """What is scored of a batch of estimates."""
    answer = Answer(found.angles, found.std, found.gains, found.steps)
    if scenario.sources.elevations:
        std = np.nan * found.std if found.elevation_std is None else found.elevation_std
        answer = answer._replace(elevations=found.elevations, elevation_std=std)
    return answer._replace(gain_std=found.gain_std, phase_std=found.phase_std)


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
    places = array.coordinates @ axes.T

    def shifts(extent: float) -> np.ndarray:
        # Up to 1 in a cosine. Whole powers of two, so that few geometries compile again.
        span = min(1.0, _MOST_BEAMWIDTHS_OF_RAMP[len(axes)] / extent)
        reach = 2 ** int(np.ceil(np.log2(1 + _RAMPS_PER_BEAMWIDTH * span * extent)))
        return np.linspace(-span, span, 2 * reach + 1)

    return Rules(
        axes,
        places - places[reference].mean(axis=0),
        reference,
        ramp_is_free(array, trusted),
        np.reshape(np.meshgrid(*map(shifts, np.ptp(places, axis=0))), (len(axes), -1)),
        scenario.outlier_degrees,
    )


@jax.jit
def score_chunk(answers: Answer, truths: Truth, rules: Rules) -> dict[str, Array]:
    """Each trial's term of each score. A NaN term is left out of that score."""
    with jax.default_matmul_precision("highest"):
        return jax.vmap(_score, (0, 0, None))(answers, truths, rules)


def _score(answer: Answer, truth: Truth, rules: Rules) -> dict[str, Any]:
    count, reported = len(truth.angles), jnp.isfinite(answer.angles).sum()
    terms = {
        "count_rate": reported == count,
        "gave_std": jnp.isfinite(answer.std).any(),
        "steps": jnp.asarray(answer.steps),
    }
    if not count:
        return terms | {"false_alarm_rate": reported > 0}
    # A method that gives no gains, or breaks down, has left the array uncalibrated.
    usable = jnp.isfinite(answer.gains).all() & (answer.gains * rules.reference != 0).any()
    gains = jnp.where(usable, answer.gains, 1)
    ramp = jnp.where(rules.ramp_is_free, _ramp_between(gains, truth.gains, rules), 0)
    moved = _move(truth, ramp, rules)
    terms |= _angle_terms(_with_slots(answer, count), truth, moved, rules.outlier_degrees)
    if answer.gain_std is not None:
        terms |= _gain_coverage(answer, truth.gains, rules)
    return terms | {
        "gain_rmse": _gain_error(gains, truth.gains, rules),
        "gain_rmse_ramp_out": _gain_error(gains, moved.gains, rules),
    }


def _with_slots(answer: Answer, count: int) -> Answer:
    """At least one slot for each source."""
    lacking = max(count - len(answer.angles), 0)
    padded = {
        name: jnp.pad(values, (0, lacking), constant_values=jnp.nan)
        for name in ("angles", "std", "elevations", "elevation_std")
        if (values := getattr(answer, name)) is not None
    }
    return answer._replace(**padded)


def _angle_terms(answer: Answer, truth: Truth, moved: Truth, reach: float) -> dict[str, Array]:
    count, on_sphere = len(truth.angles), answer.elevations is not None

    def charged(distance: Array, truth: Truth) -> Array:
        return jnp.where(jnp.isfinite(distance), distance**2, guess_error(truth, on_sphere))

    apart = distances(answer.angles, answer.elevations, truth)
    (order, distance), hits = match(apart), count_hits(apart, reach)
    _, from_moved = match(distances(answer.angles, answer.elevations, moved))
    found = jnp.isfinite(distance)
    errors = jnp.where(found, offsets(answer.angles[order], truth), jnp.nan)
    between = distances(truth.angles, truth.elevations if on_sphere else None, truth)
    nearest = jnp.where(jnp.eye(count, dtype=bool), jnp.inf, between).min(axis=1)
    covered = (jnp.abs(errors) <= NORMAL_95 * answer.std[order]).mean()
    if on_sphere:
        misses = jnp.abs(answer.elevations[order] - truth.elevations)
        covered = (covered + (misses <= NORMAL_95 * answer.elevation_std[order]).mean()) / 2
    return {
        "rmse": charged(distance, truth).mean(),
        "rmse_ramp_out": charged(from_moved, moved).mean(),
        "source_rmse": charged(distance, truth),
        "bias": errors,
        "resolution_rate": (distance < nearest / 2).all(),
        "outlier_rate": ~(distance <= reach).all(),
        "failure_rate": ~found.all(),
        "false_alarm_rate": jnp.isfinite(answer.angles).sum() > hits,
        "miss_rate": (count - hits) / count,
        "coverage": covered,
    }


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


def _gain_coverage(answer: Answer, truth: Array, rules: Rules) -> dict[str, Array]:
    """Over the live sensors that are not trusted, again apart from the common factor."""
    heard = truth != 0
    ratio, reference = answer.gains / jnp.where(heard, truth, 1), rules.reference & heard
    sizes, turns = jnp.log(jnp.abs(ratio)), phasor(jnp.angle(ratio))
    sizes -= sizes.mean(where=reference)
    phases = jnp.angle(turns * turns.sum(where=reference).conj())
    phases -= phases.mean(where=reference)
    scored = heard & (~rules.reference | rules.reference.all())

    def covered(errors: Array, std: Array) -> Array:
        return (jnp.abs(errors) <= NORMAL_95 * std + _ROUNDING).mean(where=scored)

    return {
        "gain_coverage": covered(sizes, answer.gain_std),
        "phase_coverage": covered(phases, jnp.deg2rad(answer.phase_std)),
    }
