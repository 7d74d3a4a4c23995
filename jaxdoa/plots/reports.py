"""A study with its table and pictures beside it, as `jaxdoa study` and `jaxdoa papers` save it."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr
from matplotlib.figure import Figure

from jaxdoa.core.files import checked_target
from jaxdoa.core.outputs import claimed, exists_already, require_writable
from jaxdoa.plots.style import save
from jaxdoa.simulation.results import as_csv, save_csv
from jaxdoa.simulation.scenario import Scenario
from jaxdoa.simulation.study import run_study


class Report(NamedTuple):
    """A study's results, and the files that this run wrote."""

    results: xr.Dataset
    written: list[Path]


def files_to_write(output: Path, pictures: Iterable[Path], overwrite: bool) -> list[Path]:
    """All of a new study's files, or those that a finished one lacks. Refuses any in the way."""
    paths = [checked_target(output), output.with_suffix(".csv"), *pictures]
    if output.exists() and not overwrite:
        paths = [path for path in paths if not path.exists()]
    require_writable(paths, overwrite)
    return paths


def report_study(
    scenario: Scenario,
    output: Path,
    pictures: Mapping[Path, Callable[[xr.Dataset], Figure | None]],
    overwrite: bool,
    **options: Any,
) -> Report:
    """Run the study, resume it or read it back. `options` are those of `run_study`."""
    paths, table = files_to_write(output, pictures, overwrite), output.with_suffix(".csv")
    with claimed(paths, overwrite) as places:
        place_of = dict(zip(paths, places, strict=True))
        results = run_study(scenario, place_of.get(output, output), overwrite=overwrite, **options)
        if table in paths:
            save_csv(results, place_of[table])
        elif table.read_bytes() != as_csv(results):
            raise exists_already(table, f", and is not the table of {output}")
        for path, draw in pictures.items():
            if path in paths and (figure := draw(results)):
                save(figure, place_of[path])
    return Report(results, list(filter(Path.exists, paths)))
