"""A study's scores as an xarray dataset, and its files."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jaxdoa.core.errors import InputError
from jaxdoa.core.files import replacing, require_version
from jaxdoa.core.version import __version__
from jaxdoa.simulation.scenario import Scenario
from jaxdoa.simulation.settings import parse
from jaxdoa.simulation.tally import SCORES, Tally, summarise

FORMAT_VERSION = 1
_ENDS = ("", "_low", "_high")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def empty_dataset(scenario: Scenario) -> xr.Dataset:
    """A dimension for each swept key, and what is needed to run the study again."""
    is_swept = any(key.startswith("array") for key in scenario.sweep)
    points = scenario.points() if is_swept else [scenario]
    conventions = dict.fromkeys(point.array.build().convention for point in points)
    return xr.Dataset(
        coords={key: _coordinate(values) for key, values in scenario.sweep.items()},
        attrs={
            "title": scenario.title,
            "scenario": scenario.model_dump_json(),
            "seed": scenario.seed,
            "trials": scenario.trials,
            "data": "simulated",
            "convention": "\n".join(conventions),
            "format_version": FORMAT_VERSION,
            "jaxdoa_version": __version__,
        },
    )


def over_sweep(scenario: Scenario, by_point: list[Any], **attrs: str) -> xr.DataArray:
    """One value for each point, or one for each source, where some points may have fewer."""
    dims, shape = list(scenario.sweep), [len(values) for values in scenario.sweep.values()]
    if np.ndim(by_point[0]):
        most = max(map(len, by_point))
        by_point = [np.pad(x, (0, most - len(x)), constant_values=np.nan) for x in by_point]
        dims, shape = [*dims, "source"], [*shape, most]
    attrs = {key: text for key, text in attrs.items() if text}
    return xr.DataArray(np.reshape(by_point, shape), dims=dims, attrs=attrs)


def score_dataset(scenario: Scenario, sums: list[dict[str, Tally]]) -> xr.Dataset:
    """The scores of each method at each point, each with `_low` and `_high` beside it."""
    summaries = {label: [summarise(point[label]) for point in sums] for label in sums[0]}
    # Not "method", which is a keyword of `sel` itself.
    dataset = empty_dataset(scenario).assign_coords(estimator=list(summaries))
    for name, score in SCORES.items():
        if score.is_optional and not any(name in x for point in sums for x in point.values()):
            continue
        for end, suffix in enumerate(_ENDS):
            by_method = [
                over_sweep(scenario, [point[name][end] for point in points], **score.labels)
                for points in summaries.values()
            ]
            dataset[name + suffix] = xr.concat(by_method, "estimator")
    return dataset


def swept_keys(results: xr.Dataset) -> list[str]:
    """The swept keys that are still dimensions, in the scenario's order."""
    return [key for key in json.loads(results.attrs["scenario"])["sweep"] if key in results.dims]


def leading_scores(results: xr.Dataset) -> list[str]:
    """The scores that say most about this study."""
    methods = json.loads(results.attrs["scenario"])["methods"].values()
    has_sources = results["rmse"].notnull()
    differs = ~np.isclose(results["bound_ramp_out"], results["bound"])
    matters = {
        "rmse": has_sources.any(),
        "rmse_ramp_out": (results["bound_ramp_out"].notnull() & differs).any(),
        "range_rmse": "range_rmse" in results,
        "count_rate": has_sources.any() and any("num_sources" in options for options in methods),
        "false_alarm_rate": not has_sources.all(),
    }
    return [score for score, does in matters.items() if does]


def save_study(results: xr.Dataset, path: str | Path) -> None:
    """Write netCDF, whole or not at all."""
    # HDF5 ends the process with a segmentation fault if one of its own writes fails.
    stored = io.BytesIO()
    results.to_netcdf(stored, engine="h5netcdf")
    with replacing(path) as scratch:
        scratch.write_bytes(stored.getbuffer())


def load_study(path: str | Path) -> xr.Dataset:
    """Read what `run_study` or `save_study` wrote."""
    try:
        with xr.open_dataset(path, engine="h5netcdf", decode_timedelta=False) as opened:
            if "scenario" not in opened.attrs:
                raise InputError(f"{path} is netCDF, but not the results of a study.")
            require_version(path, opened.attrs.get("format_version"), FORMAT_VERSION)
            results = opened.load()
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as the results of a study: {error}") from error
    return _with_every_score(results) if "rmse" in results else results


def _with_every_score(results: xr.Dataset) -> xr.Dataset:
    """A score that was not measured when the study was saved is NaN."""
    blank = xr.full_like(results["rmse"], np.nan).drop_attrs()
    lacking = {
        name: score for name, score in SCORES.items() if not (name in results or score.is_optional)
    }
    return results.assign(
        {name + end: blank.assign_attrs(x.labels) for name, x in lacking.items() for end in _ENDS}
    )


def scenario_of(results: xr.Dataset) -> Scenario:
    """The scenario that gave these results."""
    return parse(json.loads(results.attrs["scenario"]), Scenario)


def save_csv(results: xr.Dataset, path: str | Path) -> None:
    """One row for each method and point. Scores of single sources are columns like `bias_0`."""
    with replacing(path) as scratch:
        scratch.write_bytes(as_csv(results))


def as_csv(results: xr.Dataset) -> bytes:
    wide = results.drop_dims("source", errors="ignore")
    for name in results.data_vars:
        for source in range(results[name].sizes.get("source", 0)):
            wide[f"{name}_{source}"] = results[name].isel(source=source, drop=True)
    if not wide.dims:
        wide = wide.expand_dims(point=[0])
    order = [dim for dim in ("estimator", "point", *swept_keys(results)) if dim in wide.dims]
    table = wide.to_dataframe(order).reset_index().map(_as_text).rename(columns=_as_text)
    return table.to_csv(index=False).encode()


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def _coordinate(values: list[Any]) -> list[Any]:
    """Numbers stay numbers. Anything else becomes text, which netCDF can hold."""
    if all(type(value) in (int, float) for value in values):
        return values
    return [value if isinstance(value, str) else json.dumps(value) for value in values]
