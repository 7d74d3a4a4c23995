"""The trials of one point of a scenario. Each depends only on the seed and its index."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float

from jaxdoa.core.errors import InputError, is_integer
from jaxdoa.core.matrices import phasor, squared
from jaxdoa.simulation.draw import Scene, draw_trial
from jaxdoa.simulation.fields import coherence
from jaxdoa.simulation.parts import Noise
from jaxdoa.simulation.recorded import RecordedNoise
from jaxdoa.simulation.scenario import Scenario


class Truth(NamedTuple):
    """What was drawn, apart from the samples."""

    angles: Float[Array, "... sources"]
    gains: Complex[Array, "... sensors"]
    noise: Float[Array, "... sensors"]
    """The level of each sensor's own noise, at its output."""
    elevations: Any = None
    """Shaped like `angles`, or None on a line."""


class Trials(NamedTuple):
    """Simulated data and the truth behind it, with the trials on the first axis."""

    snapshots: Complex[Array, "trials sensors snapshots"]
    truth: Truth


class TrialPlan(NamedTuple):
    """A scenario as numbers. All are traced, so only a change of shape or law compiles again."""

    seed: np.uint32
    nominal: Scene
    jitter: float
    jitter_each: bool
    amplitude_std: Float[np.ndarray, " n"]
    phase_std: Float[np.ndarray, " n"]
    noise_through_gains: bool


def draw_trials(
    scenario: Scenario, count: int | None = None, start: int = 0, *, recorded_noise: Any = None
) -> Trials:
    """The data that a study gives its methods, from trial `start` on.

    A swept key has its first value: choose another with `scenario.replace`.
    """
    count = scenario.trials if count is None else count
    if not (is_integer(count) and is_integer(start) and count > 0 and start >= 0):
        raise InputError(f"Cannot draw {count!r} trials, starting at {start!r}.")
    plan = make_plan(scenario, noise_laws(recorded_noise)(scenario.noise))
    return draw_chunk(plan, int(start), int(count), scenario.num_snapshots)


def noise_laws(recorded_noise: Any) -> Callable[[Noise], Any]:
    """A function from settings to their law, which reads each recording once.

    `recorded_noise` is None, the snapshots, or a function that reads them given the settings.
    """
    read: dict[str, RecordedNoise] = {}

    def law_of(noise: Noise) -> Any:
        if noise.law != "recorded":
            return noise.build_law()
        if recorded_noise is None:
            raise InputError("For law = 'recorded', pass the noise's snapshots as recorded_noise.")
        key = noise.model_dump_json(exclude={"variance", "through_gains"})
        if key not in read:
            given = recorded_noise(noise) if callable(recorded_noise) else recorded_noise
            read[key] = RecordedNoise.of(given)
        return read[key]

    return law_of


def source_covariance_of(scenario: Scenario) -> np.ndarray:
    """The covariance that gives the scenario's SNR."""
    return 10 ** (scenario.snr / 10) * _mean_noise(scenario) * scenario.sources.covariance()


def _mean_noise(scenario: Scenario) -> float:
    return 1 / np.mean(1 / np.array(scenario.noise.variance))


def make_plan(scenario: Scenario, noise_law: Any) -> TrialPlan:
    array, errors = scenario.array.build(), scenario.errors
    untrusted = ~np.isin(np.arange(len(array)), errors.trusted)
    field, duty, ranges = scenario.noise.field, scenario.sources.duty, scenario.sources.ranges
    shared = field.share if field else 0
    nominal: dict[str, Any] = {
        "places": array.places,
        "response": array.response,
        "inverse_ranges": array.wavelength / np.array(ranges) if ranges else None,
        "angles": np.array(scenario.sources.angles),
        "elevations": None if array.is_line else scenario.sources.true_elevations(),
        "source_covariance": source_covariance_of(scenario),
        "gains": errors.fixed_gains(len(array)),
        "noise": (1 - shared) * np.broadcast_to(scenario.noise.variance, len(array)),
        "duty": np.array(duty) if duty else None,
        "noise_field": field and shared * _mean_noise(scenario) * coherence(field, array),
    }
    return TrialPlan(
        np.uint32(scenario.seed),
        Scene(**nominal, noise_law=noise_law),
        scenario.sources.jitter,
        scenario.sources.jitter_each,
        untrusted * errors.amplitude_std,
        untrusted * np.deg2rad(errors.phase_std),
        scenario.noise.through_gains,
    )


def draw_chunk(plan: TrialPlan, start: int, count: int, num_snapshots: int) -> Trials:
    """In 32 bits whatever the caller's setting, because 64 would draw other numbers."""
    with jax.enable_x64(False):
        return _draw_chunk(plan, start, count, num_snapshots)


def draw_truths(plan: TrialPlan, count: int) -> Truth:
    """The truth behind the first `count` trials, without the cost of their samples."""
    with jax.enable_x64(False):
        return jax.device_get(_draw_truths(plan, count))


@partial(jax.jit, static_argnums=1)
def _draw_truths(plan: TrialPlan, count: int) -> Truth:
    return jax.vmap(lambda index: _draw_truth(_keys(plan, index)[0], plan))(jnp.arange(count))


def _keys(plan: TrialPlan, index: Array) -> Array:
    return jax.random.split(jax.random.fold_in(jax.random.key(plan.seed), index))


@partial(jax.jit, static_argnums=(2, 3))
def _draw_chunk(plan: TrialPlan, start: Array, count: int, num_snapshots: int) -> Trials:
    def trial(index: Array) -> Trials:
        for_truth, for_samples = _keys(plan, index)
        truth = _draw_truth(for_truth, plan)
        scene = plan.nominal._replace(**truth._asdict())
        return Trials(draw_trial(for_samples, scene, num_snapshots).snapshots, truth)

    return jax.vmap(trial)(start + jnp.arange(count))


def _draw_truth(key: Array, plan: TrialPlan) -> Truth:
    nominal, sensors = plan.nominal, len(plan.nominal.gains)
    spread = jax.random.uniform(key, (2 * sensors + len(nominal.angles),), minval=-1, maxval=1)
    amplitudes, phases, shifts = jnp.split(spread, [sensors, 2 * sensors])
    angles = nominal.angles + plan.jitter * jnp.where(plan.jitter_each, shifts, shifts[:1])
    angles = angles if nominal.elevations is None else angles % 360
    # A uniform variable on ±√3 has a standard deviation of 1.
    gains = nominal.gains * (1 + 3**0.5 * plan.amplitude_std * amplitudes)
    gains *= phasor(3**0.5 * plan.phase_std * phases)
    noise = nominal.noise * jnp.where(plan.noise_through_gains, squared(gains), 1)
    return Truth(angles, gains, noise, nominal.elevations)
