"""A chunk of trials: drawn once, given to every method, and reduced to sums.

A chunk holds all that its run needs and shares nothing with the others, and sums add in any
grouping, so chunks can run in any process. There, each device draws, solves and scores its share.
"""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from jaxdoa.core.errors import InputError, is_integer
from jaxdoa.core.execution import devices
from jaxdoa.core.execution.batching import LANES, accelerator_block_bytes, runs_in_lanes
from jaxdoa.estimators.api import estimate
from jaxdoa.simulation.functions import Estimator, run_function
from jaxdoa.simulation.scenario import MAX_TRIAL_SAMPLES, Scenario
from jaxdoa.simulation.scores import Answer, ScoringRules, answer_of, make_rules, score_chunk
from jaxdoa.simulation.settings import errors_about
from jaxdoa.simulation.tally import Tally, tally
from jaxdoa.simulation.trials import TrialPlan, Trials, Truth, draw_chunk, make_plan

# Between chunks all cores but one wait, so a chunk is as long as memory comfortably allows.
_CPU_CHUNK_SAMPLES = 2**22
# However few its samples, a trial has spectra, sums and scores.
_LEAST_TRIAL_SAMPLES = 512

_compiled: set[Any] = set()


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
        """An equal share on each device, so perhaps a few more than `size`."""
        plan, mesh = make_plan(self.point, self.noise_law), devices.by_trial().mesh
        share, length = -(-self.size // mesh.size), self.point.num_snapshots
        if mesh.size == 1:
            return draw_chunk(plan, self.start, share, length)
        with jax.enable_x64(False):
            return _draw_shares(mesh, plan, self.start, share, length)


class Sums(NamedTuple):
    """What some trials gave."""

    by_label: dict[str, Tally]
    warnings: list[str]


@partial(jax.jit, static_argnums=(0, 3, 4))
def _draw_shares(
    mesh: Any, plan: TrialPlan, start: Array, share: int, num_snapshots: int
) -> Trials:
    def draw(plan: TrialPlan, start: Any) -> Trials:
        first = start + share * lax.axis_index(devices.TRIALS)
        return draw_chunk(plan, first, share, num_snapshots)

    return devices.on_each_device(draw, mesh, True, True)(plan, start)


@partial(jax.jit, static_argnums=0)
def _score_shares(
    mesh: Any, answers: Answer, truth: Truth, rules: ScoringRules
) -> dict[str, Array]:
    return devices.on_each_device(score_chunk, mesh, False, False, True)(answers, truth, rules)


def choose_size(point: Scenario, wanted: int | None = None) -> int:
    """The trials in each chunk of a point: `wanted`, or by default what suits the devices."""
    array, num_devices = point.array.build(), len(devices.local_devices())
    grid = int(16 * array.aperture) ** (2 if point.sources.elevations else 1)
    samples = max(len(array) * point.num_snapshots, grid, _LEAST_TRIAL_SAMPLES)
    room = _CPU_CHUNK_SAMPLES
    if not devices.is_on_cpu():
        room = accelerator_block_bytes() // np.dtype(np.complex64).itemsize
    if wanted is not None:
        limit = max(1, max(room, MAX_TRIAL_SAMPLES) // samples) * num_devices
        if not is_integer(wanted) or not 1 <= wanted <= limit:
            raise InputError(f"The chunk size must be from 1 to {limit} trials, not {wanted!r}.")
        return min(int(wanted), point.trials)
    each = -(-point.trials // num_devices)
    # Two chunks give the time an interval.
    share = -(-each // max(-(-each // max(1, room // samples)), 2))
    if runs_in_lanes(share, len(array) ** 2) and share >= LANES // 2:
        share = -(-share // LANES) * LANES
    return share * num_devices if share > 1 else min(num_devices, -(-point.trials // 2))


def run_chunk(chunk: Chunk, estimators: Mapping[str, Estimator]) -> Sums:
    """The sums of each method. A trial's time is what one device spends on it."""
    compile_chunk(chunk)
    point, array, mesh = chunk.point, chunk.point.array.build(), devices.by_trial().mesh
    trials, rules = jax.block_until_ready(chunk.draw()), make_rules(point)
    drawn = len(trials.snapshots)
    score = score_chunk if mesh.size == 1 else partial(_score_shares, mesh)

    def scored(answers: Answer, seconds: Any) -> Tally:
        with jax.enable_x64(False):
            terms = score(answers, trials.truth, rules)
        return tally(terms | {"seconds": np.asarray(seconds)}, chunk.count)

    sums = Sums({}, [])
    for label in point.methods:
        began = time.perf_counter()
        found = jax.block_until_ready(estimate(trials.snapshots, array, **point.method_call(label)))
        seconds = (time.perf_counter() - began) * mesh.size / drawn
        sums.by_label[label] = scored(answer_of(found, point), [seconds])
    for label, function in estimators.items():
        snapshots = np.asarray(trials.snapshots)[: chunk.count]
        answers, each, error = run_function(function, snapshots, point)
        padded = jax.tree.map(lambda x: np.resize(x, (drawn, *x.shape[1:])), answers)
        sums.by_label[label] = scored(padded, each)
        if error is not None:
            sums.warnings.append(f"Trials of {label} count as failed: {error!r}")
    return sums


def compile_chunk(chunk: Chunk) -> None:
    """Compile each method for this shape if this process has not, so that no time includes it."""
    point, array = chunk.point, chunk.point.array.build()
    setting = (chunk.size, point.num_snapshots, array, *devices.local_devices())
    for label in point.methods:
        call = point.method_call(label)
        static = {key: value for key, value in call.items() if not isinstance(value, float)}
        if (program := (*setting, repr(static), *call)) not in _compiled:
            # Solvers stop at once on NaN.
            nothing = np.nan * chunk.draw().snapshots
            with errors_about(f"methods.{label}"):
                jax.block_until_ready(estimate(nothing, array, **call))
            _compiled.add(program)
