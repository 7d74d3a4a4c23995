"""`run_study`: every method on the same trials, at every point of a scenario."""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from jaxdoa.core.errors import InputError
from jaxdoa.simulation.bounds import study_bounds
from jaxdoa.simulation.checkpoint import Checkpoint, open_checkpoint, other_study
from jaxdoa.simulation.chunks import Chunk, choose_size, compile_chunks, run_chunk
from jaxdoa.simulation.functions import Estimator, run_function
from jaxdoa.simulation.recorded import RecordedNoise
from jaxdoa.simulation.results import FORMAT_VERSION, load_study, save_study, score_dataset
from jaxdoa.simulation.scenario import Scenario, as_scenario
from jaxdoa.simulation.tally import add
from jaxdoa.simulation.trials import noise_laws

_PROBE_TRIALS = 4


def run_study(
    scenario: Scenario | str | Path,
    output: str | Path | None = None,
    *,
    estimators: Mapping[str, Estimator] | None = None,
    recorded_noise: Any = None,
    chunk_size: int | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Score the scenario's methods, and your own, with the bound beside them.

    Args:
        scenario: A `Scenario`, a TOML file, or the name of a shipped scenario.
        output: A netCDF file for the results. With it, a study that was stopped resumes, and a
            finished one is read back. Another study's file is refused.
        estimators: Your own functions of one trial, by label. Each takes NumPy snapshots of shape
            (sensors, snapshots), the `SensorArray` and the number of sources, and returns angles.
        recorded_noise: For `law = "recorded"`: complex snapshots of shape (channels, length), or a
            function that reads them, given the scenario's `noise` table.
        chunk_size: Trials drawn at a time. It does not change the draws.
        progress: Whether to show a bar on standard error.
    """
    scenario = as_scenario(scenario)
    estimators = _checked_estimators(estimators or {}, scenario)
    output = None if output is None else _checked_output(Path(output))
    law_of = noise_laws(recorded_noise)
    firsts = [
        Chunk(point, law_of(point.noise), 0, choose_size(point, chunk_size))
        for point in scenario.points()
    ]
    fingerprint = "" if output is None else _fingerprint(scenario, firsts, estimators)
    if output is not None and output.exists():
        results = load_study(output)
        if results.attrs.get("fingerprint") != fingerprint:
            raise other_study(output)
        return results

    with open_checkpoint(output, fingerprint) as checkpoint, _progress_bar(progress) as bar:
        task = bar.add_task("Compiling", total=len(firsts) * scenario.trials)
        bounds = study_bounds(scenario)
        compile_chunks(firsts)
        done = sum(checkpoint.read(index)[0] for index in range(len(firsts)))
        bar.reset(task, completed=done, description="Resumed" if done else "Trials")
        for index, first in enumerate(firsts):
            _finish_point(index, first, estimators, checkpoint, partial(bar.advance, task))
        sums = [checkpoint.read(index)[1] for index in range(len(firsts))]
        results = score_dataset(scenario, sums).assign(bounds.data_vars)
        results.attrs |= bounds.attrs
        if output is not None:
            results.attrs["fingerprint"] = fingerprint
            save_study(results, output)
    return results


def _finish_point(
    index: int,
    first: Chunk,
    estimators: Mapping[str, Estimator],
    checkpoint: Checkpoint,
    advance: Callable[[int], None],
) -> None:
    done, sums = checkpoint.read(index)
    for start in range(done, first.point.trials, first.size):
        chunk = first._replace(start=start)
        new = run_chunk(chunk, estimators)
        sums = {label: add(sums.get(label, {}), new[label]) for label in new}
        checkpoint.write(index, start + chunk.count, sums)
        advance(chunk.count)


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
    described = (FORMAT_VERSION, version("jaxdoa"), scenario.model_dump_json(), list(estimators))
    digest = hashlib.sha256(repr(described).encode())
    for law in {id(chunk.noise_law): chunk.noise_law for chunk in firsts}.values():
        if isinstance(law, RecordedNoise):
            digest.update(np.asarray(law.samples).tobytes())
    # A function is known by its answers: its code would not show a change in what it calls.
    for label, function in estimators.items():
        for chunk in (firsts[0], firsts[-1]):
            snapshots = np.asarray(chunk._replace(size=_PROBE_TRIALS).draw().snapshots)
            answers, _ = run_function(label, function, snapshots, chunk.point)
            rounded = [np.round(part, 3).tolist() for part in answers if part is not None]
            digest.update(repr(rounded).encode())
    return digest.hexdigest()


def _checked_estimators(estimators: Any, scenario: Scenario) -> Mapping[str, Estimator]:
    if not isinstance(estimators, Mapping) or not all(
        isinstance(label, str) and callable(function) for label, function in estimators.items()
    ):
        raise InputError("estimators must be a dict of functions by label, such as {'mine': f}.")
    if shared := sorted(set(estimators) & set(scenario.methods)):
        raise InputError(f"The label {shared[0]!r} is one of the scenario's methods already.")
    if not estimators and not scenario.methods:
        raise InputError("There is nothing to study: list methods, such as methods = ['music'].")
    return estimators


def _checked_output(output: Path) -> Path:
    if not output.parent.is_dir():
        raise InputError(f"Cannot write {output}: there is no folder {output.parent}.")
    return output
