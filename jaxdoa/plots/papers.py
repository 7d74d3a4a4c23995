"""The simulated figures of both papers, each from the shipped scenario of its name."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import xarray as xr
from matplotlib.figure import Figure

from jaxdoa.core.errors import unknown_name
from jaxdoa.core.execution.workers import default_workers, map_in_workers, require_workers
from jaxdoa.core.outputs import claimed
from jaxdoa.plots.examples import plot_convergence, plot_densities, plot_recovery, plot_spectra
from jaxdoa.plots.reports import files_to_write, report_study
from jaxdoa.plots.study import plot_study
from jaxdoa.plots.style import save
from jaxdoa.simulation.scenario import Scenario, load_scenario, shipped_scenarios

_ERRORS = ("rmse", "rmse_ramp_out", "gain_rmse")
# Jobs start in this order: the longest first, and those that compile the same programs apart, so
# that the later one finds them in the cache.
_SCORES = {
    "paper1/figure6": _ERRORS,
    "paper1/figure8": ("seconds", "steps"),
    "paper1/figure5": _ERRORS,
    "paper1/figure7": _ERRORS,
    "paper1/figure3": _ERRORS,
    "paper1/figure4": _ERRORS,
    "paper2/figure9": ("rmse",),
}
_EXAMPLES: dict[str, Callable[[Scenario], Figure]] = {
    "paper2/figure7": plot_recovery,
    "paper1/figure2a": plot_spectra,
    "paper2/figure8": plot_recovery,
    "paper2/figure5": plot_recovery,
    "paper1/figure9": plot_convergence,
    "paper1/figure2b": plot_spectra,
    "paper2/figure6": plot_recovery,
    "paper2/figure2": plot_densities,
}
FIGURES = (*_SCORES, *_EXAMPLES)


class Job(NamedTuple):
    """A scenario, and the figures that are drawn from it."""

    scenario: Scenario
    study: Path | None
    """Where its results are kept, if it is a study."""
    pictures: dict[str, Path]


def draw_papers(
    folder: str | Path,
    only: Sequence[str] = (),
    *,
    methods: Sequence[str] = (),
    trials: int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> Iterator[Path]:
    """Draw the figures into `folder`, and yield each picture's path once it is there.

    Studies are saved beside their pictures, and resume. Figures that an earlier run finished are
    kept, unless `overwrite` is set. The options are those of `plan_jobs`, and `workers` is the most
    processes to use: by default one for each core.
    """
    workers = default_workers() if workers is None else workers
    require_workers(workers)
    jobs = plan_jobs(Path(folder), only, methods, trials)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for job in jobs:
        if job.study is not None:
            files_to_write(job.study, job.pictures.values(), overwrite)
    workers = min(workers, len(jobs))
    run = partial(_run, overwrite=overwrite, progress=workers == 1)
    for job in map_in_workers(run, jobs, workers):
        yield from job.pictures.values()


def plan_jobs(
    folder: Path, only: Sequence[str] = (), methods: Sequence[str] = (), trials: int | None = None
) -> list[Job]:
    """The work behind the figures whose names start with one of `only`, or behind all.

    With `methods`, only those are run, and a figure that has none of them is left out. `trials`
    replaces a study's count, and caps an example's. Files of a changed scenario are named for the
    change, so that a quick look never takes the place of the full figure.
    """
    for start in only:
        if not any(name.startswith(start) for name in FIGURES):
            raise unknown_name("figure", start, FIGURES)
    names = [name for name in FIGURES if not only or name.startswith(tuple(only))]
    labels = {label for name in names for label in _shipped(name).methods}
    for label in set(methods) - labels:
        raise unknown_name("method of these figures:", label, labels)

    jobs: dict[str, Job] = {}
    for name in names:
        full, source = _shipped(name), _source_of(name)
        kept = {label: x for label, x in full.methods.items() if not methods or label in methods}
        if not kept:
            continue
        count = full.trials if trials is None else trials
        count = count if name in _SCORES else min(count, full.trials)
        changes = list(kept) if kept != full.methods else []
        changes += [f"{count}-trials"] if count != full.trials else []
        scenario = _shipped(source).replace({"methods": kept, "trials": count})
        study = _path(folder, source, changes, ".nc") if name in _SCORES else None
        job = jobs.setdefault(source, Job(scenario, study, {}))
        job.pictures[name] = _path(folder, name, changes, ".png")
    return list(jobs.values())


@cache
def _shipped(name: str) -> Scenario:
    """By its path, since a file of the same name in the working folder would come first."""
    return load_scenario(shipped_scenarios()[name])


def _source_of(name: str) -> str:
    """The first figure whose scenario differs from this one's in nothing but its title."""
    wanted = _shipped(name).model_dump(exclude={"title"})
    return next(x for x in FIGURES if _shipped(x).model_dump(exclude={"title"}) == wanted)


def _path(folder: Path, name: str, changes: list[str], suffix: str) -> Path:
    return folder / ("-".join([*name.split("/"), *changes]) + suffix)


def _run(job: Job, overwrite: bool, progress: bool) -> Job:
    if job.study is not None:
        curves = {path: partial(_curves, name) for name, path in job.pictures.items()}
        report_study(job.scenario, job.study, curves, overwrite, progress=progress)
        return job
    for name, path in job.pictures.items():
        if overwrite or not path.exists():
            with claimed([path], overwrite) as (place,):
                save(_EXAMPLES[name](job.scenario), place)
    return job


def _curves(name: str, results: xr.Dataset) -> Figure:
    return plot_study(results.assign_attrs(title=_shipped(name).title), _SCORES[name])
