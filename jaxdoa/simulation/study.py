"""`run_study`: every method on the same trials, at every point of a scenario."""

import hashlib
import logging
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from jaxdoa.core.errors import InputError
from jaxdoa.core.execution.devices import Device, local_devices, on_device
from jaxdoa.core.execution.workers import Map, open_workers
from jaxdoa.core.files import checked_target
from jaxdoa.core.fingerprints import fingerprint_of
from jaxdoa.core.version import __version__
from jaxdoa.estimators.table import METHODS, SHIPPED
from jaxdoa.simulation.bounds import study_bounds
from jaxdoa.simulation.checkpoint import Checkpoint, open_checkpoint, other_study
from jaxdoa.simulation.chunks import Chunk, Sums
from jaxdoa.simulation.functions import Estimator, run_function
from jaxdoa.simulation.jobs import cut_into_jobs, joined, prepare, run_job
from jaxdoa.simulation.parts import ARRAYS
from jaxdoa.simulation.recorded import RecordedNoise
from jaxdoa.simulation.results import FORMAT_VERSION, load_study, save_study, score_dataset
from jaxdoa.simulation.scenario import Scenario, as_scenario
from jaxdoa.simulation.trials import noise_laws

_PROBE_TRIALS = 4
_log = logging.getLogger("jaxdoa")


def run_study(
    scenario: Scenario | str | Path,
    output: str | Path | None = None,
    *,
    estimators: Mapping[str, Estimator] | None = None,
    recorded_noise: Any = None,
    chunk_size: int | None = None,
    device: Device = None,
    scheduler: Any = None,
    progress: bool = True,
    overwrite: bool = False,
) -> xr.Dataset:
    """Score the scenario's methods, and your own, with the bound beside them.

    Args:
        scenario: A `Scenario`, a TOML file, or the name of a shipped scenario.
        output: A netCDF file for the results. With it, a study that was stopped resumes, and a
            finished one is read back, and says so. Another study's file is refused.
        estimators: Your own functions of one trial, by label. Each takes NumPy snapshots of shape
            (sensors, snapshots), the `SensorArray` and the number of sources, and returns angles.
        recorded_noise: For `law = "recorded"`: complex snapshots of shape (channels, length), or a
            function that reads them, given the scenario's `noise` table.
        chunk_size: Trials drawn at a time. It does not change the draws.
        device: "cpu", "gpu" or "tpu" for every local one of that kind, or one `jax.Device`. A
            missing one is an error. By default, every device of the kind that JAX prefers.
        scheduler: A `distributed.Client`, or the address of a Dask scheduler, whose workers then
            run the trials.
        progress: Whether to show a bar on standard error.
        overwrite: Run the study even if `output` exists, and replace that file when it ends.
    """
    scenario = as_scenario(scenario)
    estimators = _checked_estimators(estimators or {}, scenario)
    if not estimators and not scenario.methods:
        scenario = scenario.replace({"methods": ["auto"]})
    output = None if output is None else checked_target(Path(output))
    law_of = noise_laws(recorded_noise)
    firsts = [Chunk(point, law_of(point.noise), 0, _PROBE_TRIALS) for point in scenario.points()]
    with open_workers(scheduler, device) as run:
        fingerprint = "" if output is None else _fingerprint(scenario, firsts, estimators)
        if output is not None and output.exists() and not overwrite:
            results = load_study(output)
            if results.attrs.get("fingerprint") != fingerprint:
                raise other_study(output)
            _log.warning("Read the finished study from %s. No trial was run.", output)
            return results

        with (
            open_checkpoint(output, fingerprint, overwrite) as checkpoint,
            _progress_bar(progress) as bar,
        ):
            if not checkpoint.is_empty():
                _log.warning("Resumed %s from the trials that an earlier run finished.", output)
            on_cluster = scheduler is not None
            beginning = "Waiting for a worker to compile" if on_cluster else "Compiling"
            bar.add_task(beginning, total=len(firsts) * scenario.trials)
            # Both are mostly compiling, which leaves Python free for the other.
            with ThreadPoolExecutor(1) as beside:
                bounding = beside.submit(on_device(local_devices()[0])(study_bounds), scenario)
                (sizes,) = run(partial(prepare, firsts), [chunk_size])
            bounds = bounding.result()
            sized = [first._replace(size=size) for first, size in zip(firsts, sizes, strict=True)]
            _run_trials(run, on_cluster, sized, estimators, checkpoint, bar)
            sums = [checkpoint.read(index)[1] for index in range(len(firsts))]
            results = score_dataset(scenario, sums).assign(bounds.data_vars)
            results.attrs |= bounds.attrs
            if output is not None:
                results.attrs["fingerprint"] = fingerprint
                save_study(results, output)
    return results


def _run_trials(
    run: Map,
    on_cluster: bool,
    firsts: list[Chunk],
    estimators: Mapping[str, Estimator],
    checkpoint: Checkpoint,
    bar: Progress,
) -> None:
    """Sums are added in the trials' order wherever they ran, so one number says what is done."""
    (task,), trials = bar.task_ids, firsts[0].point.trials
    done = [checkpoint.read(index)[0] for index in range(len(firsts))]
    bar.reset(task, completed=sum(done), description="Resumed" if any(done) else "Trials")
    left = [range(start, trials, first.size) for start, first in zip(done, firsts, strict=True)]
    jobs = partial(cut_into_jobs, left, on_cluster)
    found = run(partial(run_job, firsts, estimators), jobs())
    for (index, starts), new in zip(jobs(), found, strict=True):
        before, sums = checkpoint.read(index)
        after = min(starts[-1] + starts.step, trials)
        checkpoint.write(index, after, joined(Sums(sums, []), new).by_label)
        bar.advance(task, after - before)
        for warning in new.warnings:
            warnings.warn(warning, stacklevel=1)


def _progress_bar(shown: bool) -> Progress:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(
        *columns,
        console=Console(stderr=True),
        disable=not shown,
        redirect_stdout=False,
        refresh_per_second=2,
    )


def _fingerprint(
    scenario: Scenario, firsts: list[Chunk], estimators: Mapping[str, Estimator]
) -> str:
    """A hash of everything that the scores depend on."""
    described = (FORMAT_VERSION, __version__, scenario.model_dump_json(), list(estimators))
    digest = hashlib.sha256(repr(described).encode())
    for law in {id(chunk.noise_law): chunk.noise_law for chunk in firsts}.values():
        if isinstance(law, RecordedNoise):
            digest.update(np.asarray(law.samples).tobytes())
    names = {point.method_call(x)["method"] for point, *_ in firsts for x in point.methods}
    for name in sorted(names - set(SHIPPED)):
        digest.update(fingerprint_of(METHODS[name]).encode())
    for name in sorted({point.array.name or "" for point, *_ in firsts} - {""}):
        digest.update(
            fingerprint_of(jax.tree.leaves(ARRAYS[name]), partial(_some_responses, name)).encode()
        )
    for function in estimators.values():
        probe = partial(_some_answers, function, (firsts[0], firsts[-1]))
        digest.update(fingerprint_of(function, probe).encode())
    return digest.hexdigest()


def _some_responses(name: str) -> list[Any]:
    return np.round(ARRAYS[name].steering(np.arange(0, 180, 7.0)), 4).tolist()


def _some_answers(function: Estimator, chunks: Sequence[Chunk]) -> list[Any]:
    """These show a change that the code does not, as in a library or in a file that it reads."""
    answers = (
        run_function(function, np.asarray(x.draw().snapshots)[:_PROBE_TRIALS], x.point)[0]
        for x in chunks
    )
    return [np.round(part, 3).tolist() for answer in answers for part in answer if part is not None]


def _checked_estimators(estimators: Any, scenario: Scenario) -> Mapping[str, Estimator]:
    if not isinstance(estimators, Mapping) or not all(
        isinstance(label, str) and callable(function) for label, function in estimators.items()
    ):
        raise InputError("estimators must be a dict of functions by label, such as {'mine': f}.")
    if shared := sorted(set(estimators) & set(scenario.methods)):
        raise InputError(f"The label {shared[0]!r} is one of the scenario's methods already.")
    return estimators
