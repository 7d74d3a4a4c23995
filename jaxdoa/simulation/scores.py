"""How one trial's answer compares with the truth."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.matrices import phasor, squared
from jaxdoa.core.result import Estimate
from jaxdoa.simulation.matching import count_hits, distances, guess_error, match, offsets
from jaxdoa.simulation.ramps import Ramps, ramp_between, ramps_of, with_ramp
from jaxdoa.simulation.scenario import Scenario
from jaxdoa.simulation.trials import Truth

NORMAL_95 = 1.959964
# An exact gain has an interval of no width, which rounding must not miss.
_ROUNDING = 1e-6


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
    ranges: Any = None


def answer_of(found: Estimate, scenario: Scenario) -> Answer:
    """What is scored of a batch of estimates."""
    answer = Answer(found.angles, found.std, found.gains, found.steps)
    if scenario.sources.elevations:
        std = np.nan * found.std if found.elevation_std is None else found.elevation_std
        answer = answer._replace(elevations=found.elevations, elevation_std=std)
    return answer._replace(gain_std=found.gain_std, phase_std=found.phase_std, ranges=found.ranges)


class ScoringRules(NamedTuple):
    """What scoring needs to know of a scenario."""

    ramps: Ramps
    outlier_degrees: float
    ranges: Any
    """The sources', or None if they are distant."""


def make_rules(scenario: Scenario) -> ScoringRules:
    ramps = ramps_of(scenario.array.build(), set(scenario.errors.trusted))
    ranges = scenario.sources.ranges
    return ScoringRules(ramps, scenario.outlier_degrees, np.array(ranges) if ranges else None)


@jax.jit
def score_chunk(answers: Answer, truths: Truth, rules: ScoringRules) -> dict[str, Array]:
    """Each trial's term of each score. A NaN term is left out of that score."""
    with jax.default_matmul_precision("highest"):
        return jax.vmap(_score, (0, 0, None))(answers, truths, rules)


def _score(answer: Answer, truth: Truth, rules: ScoringRules) -> dict[str, Any]:
    count, reported = len(truth.angles), jnp.isfinite(answer.angles).sum()
    terms = {
        "count_rate": reported == count,
        "gave_std": jnp.isfinite(answer.std).any(),
        "steps": jnp.asarray(answer.steps),
    }
    if not count:
        return terms | {"false_alarm_rate": reported > 0}
    ramps, reference = rules.ramps, rules.ramps.reference
    # A method that gives no gains, or breaks down, has left the array uncalibrated.
    usable = jnp.isfinite(answer.gains).all() & (answer.gains * reference != 0).any()
    gains = jnp.where(usable, answer.gains, 1)
    ramp = jnp.where(ramps.are_free, ramp_between(gains, truth.gains, ramps), 0)
    moved = with_ramp(truth, ramp, ramps)
    terms |= _angle_terms(_with_slots(answer, count), truth, moved, rules)
    if answer.gain_std is not None:
        terms |= _gain_coverage(answer, truth.gains, reference)
    return terms | {
        "gain_rmse": _gain_error(gains, truth.gains, reference),
        "gain_rmse_ramp_out": _gain_error(gains, moved.gains, reference),
    }


def _with_slots(answer: Answer, count: int) -> Answer:
    """At least one slot for each source."""
    lacking = max(count - len(answer.angles), 0)
    padded = {
        name: jnp.pad(values, (0, lacking), constant_values=jnp.nan)
        for name in ("angles", "std", "elevations", "elevation_std", "ranges")
        if (values := getattr(answer, name)) is not None
    }
    return answer._replace(**padded)


def _angle_terms(
    answer: Answer, truth: Truth, moved: Truth, rules: ScoringRules
) -> dict[str, Array]:
    reach, of_ranges = rules.outlier_degrees, {}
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
    if rules.ranges is not None and answer.ranges is not None:
        misses = jnp.where(found, answer.ranges[order], jnp.inf) - rules.ranges
        # A range that is missing, infinite or far too long is charged the whole of the true one.
        of_ranges["range_rmse"] = (jnp.fmin(misses, rules.ranges) ** 2).mean()
    return of_ranges | {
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


def _gain_error(found: Array, truth: Array, reference: Array) -> Array:
    """The mean of |error|², apart from the common factor that no data can reveal."""
    anchors = found * reference
    factor = jnp.vdot(anchors, truth) / squared(anchors).sum()
    return squared(factor * found - truth).mean()


def _gain_coverage(answer: Answer, truth: Array, reference: Array) -> dict[str, Array]:
    """Over the live sensors that are not trusted, again apart from the common factor."""
    heard = truth != 0
    ratio, anchors = answer.gains / jnp.where(heard, truth, 1), reference & heard
    sizes, turns = jnp.log(jnp.abs(ratio)), phasor(jnp.angle(ratio))
    sizes -= sizes.mean(where=anchors)
    phases = jnp.angle(turns * turns.sum(where=anchors).conj())
    phases -= phases.mean(where=anchors)
    scored = heard & (~reference | reference.all())

    def covered(errors: Array, std: Array) -> Array:
        return (jnp.abs(errors) <= NORMAL_95 * std + _ROUNDING).mean(where=scored)

    return {
        "gain_coverage": covered(sizes, answer.gain_std),
        "phase_coverage": covered(phases, jnp.deg2rad(answer.phase_std)),
    }
