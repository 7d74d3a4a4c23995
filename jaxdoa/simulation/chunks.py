"""A chunk of trials: drawn once, given to every method, and reduced to sums.

A chunk holds all that its run needs and shares nothing with the others, and sums add in any
grouping, so chunks can run in any process.
"""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdoa.core.batching import LANES
from jaxdoa.core.errors import InputError
from jaxdoa.estimators.api import estimate
from jaxdoa.simulation.functions import Estimator, run_function
from jaxdoa.simulation.scenario import MAX_TRIAL_SAMPLES, Scenario
from jaxdoa.simulation.scores import Answer, make_rules, score_chunk
from jaxdoa.simulation.settings import errors_about
from jaxdoa.simulation.tally import Tally, tally
from jaxdoa.simulation.trials import Trials, draw_chunk, make_plan

_CPU_CHUNK_SAMPLES = 2**20
_ACCELERATOR_CHUNK_SAMPLES = 2**25
# However few its samples, a trial has spectra, sums and scores.
_LEAST_TRIAL_SAMPLES = 512
_MOST_SENSORS_IN_LANES = 17


class Chunk(NamedTuple):
    """Up to `size` trials of one point, from `start` on."""

    point: Scenario
    noise_law: Any
    start: int
    size: int
    """A point's last chunk is drawn at this size too, so that it needs no program of its own."""

    @property
    def count(self) -> int:  # type: ignore[override]
        return min(self.size, self.point.trials - self.start)

    def draw(self) -> Trials:
        plan = make_plan(self.point, self.noise_law)
        return draw_chunk(plan, self.start, self.size, self.point.num_snapshots)


def choose_size(point: Scenario, wanted: int | None = None) -> int:
    """The trials in each chunk of a point: `wanted`, or by default what suits the device."""
    array = point.array.build()
    grid = int(16 * array.aperture) ** (2 if point.sources.elevations else 1)
    samples = max(len(array) * point.num_snapshots, grid, _LEAST_TRIAL_SAMPLES)
    on_cpu = jax.default_backend() == "cpu"
    room = _CPU_CHUNK_SAMPLES if on_cpu else _ACCELERATOR_CHUNK_SAMPLES
    if wanted is not None:
        limit = max(1, max(room, MAX_TRIAL_SAMPLES) // samples)
        if not isinstance(wanted, int) or not 1 <= wanted <= limit:
            raise InputError(f"The chunk size must be from 1 to {limit} trials, not {wanted!r}.")
        return min(wanted, point.trials)
    # Two chunks give the time an interval.
    chunks = max(-(-point.trials // max(1, room // samples)), 2)
    size = -(-point.trials // chunks)
    in_lanes = len(array) <= _MOST_SENSORS_IN_LANES and size >= LANES // 2
    return -(-size // LANES) * LANES if in_lanes else size


def run_chunk(chunk: Chunk, estimators: Mapping[str, Estimator]) -> dict[str, Tally]:
    """The sums of each method, by label."""
    point, array = chunk.point, chunk.point.array.build()
    trials, rules = jax.block_until_ready(chunk.draw()), make_rules(point)

    def scored(answers: Answer, seconds: Any) -> Tally:
        with jax.enable_x64(False):
            terms = jax.device_get(score_chunk(answers, trials.truth, rules))
        return tally({name: x[: chunk.count] for name, x in terms.items()} | {"seconds": seconds})

    sums = {}
    for label in point.methods:
        began = time.perf_counter()
        found = jax.block_until_ready(estimate(trials.snapshots, array, **point.method_call(label)))
        seconds = (time.perf_counter() - began) / chunk.size
        steps = np.asarray(found.steps, np.float32)
        up_std = np.nan * found.std if found.elevation_std is None else found.elevation_std
        up = (found.elevations, up_std) if point.sources.elevations else ()
        sums[label] = scored(Answer(found.angles, found.std, found.gains, steps, *up), [seconds])
    for label, function in estimators.items():
        snapshots = np.asarray(trials.snapshots)[: chunk.count]
        answers, each = run_function(label, function, snapshots, point)
        padded = jax.tree.map(lambda x: np.resize(x, (chunk.size, *x.shape[1:])), answers)
        sums[label] = scored(padded, each)
    return sums


def compile_chunks(chunks: list[Chunk]) -> None:
    """Compile each method for each shape, so that errors come first and no time includes it."""
    compiled = set()
    for chunk in chunks:
        point, array = chunk.point, chunk.point.array.build()
        shape = (chunk.size, len(array), point.num_snapshots)
        if point.noise.law == "recorded":
            jax.eval_shape(
                lambda law=chunk.noise_law, s=shape: law.sample(jax.random.key(0), s[1:])
            )
        for label in point.methods:
            call = point.method_call(label)
            static = {key: value for key, value in call.items() if not isinstance(value, float)}
            if (program := (shape, array, repr(static), *call)) not in compiled:
                compiled.add(program)
                # Solvers stop at once on NaN.
                nothing = jax.device_put(np.full(shape, np.nan, np.complex64))
                with errors_about(f"methods.{label}"):
                    jax.block_until_ready(estimate(nothing, array, **call))
