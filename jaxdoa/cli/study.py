"""`jaxdoa study` and `jaxdoa bound`: a scenario's scores, and its bounds alone."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer
from typer import Argument, Option

from jaxdoa import recordings, simulation
from jaxdoa.cli import worker_options
from jaxdoa.cli.inputs import Overwrite
from jaxdoa.cli.printing import print_saved, print_table
from jaxdoa.core.errors import InputError
from jaxdoa.core.outputs import claimed
from jaxdoa.recordings.wideband import wideband

_Scenario = Annotated[
    str | None,
    Argument(
        metavar="SCENARIO", help="A TOML file, or a shipped scenario. Leave it out to list those."
    ),
]
_STUDY_COLUMNS = {
    "rmse": ("RMSE °", "#.3g"),
    "rmse_low": ("95% from", "#.3g"),
    "rmse_high": ("to", "#.3g"),
    "bound": ("bound °", "#.3g"),
    "range_rmse": ("range RMSE", "#.3g"),
    "range_bound": ("range bound", "#.3g"),
    "rmse_ramp_out": ("ramp out °", "#.3g"),
    "bound_ramp_out": ("its bound °", "#.3g"),
    "resolution_rate": ("resolved", ".1%"),
    "outlier_rate": ("outliers", ".1%"),
    "failure_rate": ("failed", ".1%"),
    "count_rate": ("right count", ".1%"),
    "miss_rate": ("missed", ".1%"),
    "false_alarm_rate": ("false alarms", ".1%"),
}
# These columns are shown only if their score is a leading one.
_SHOWN_WITH = {
    "rmse_ramp_out": ("rmse_ramp_out", "bound_ramp_out"),
    "count_rate": ("count_rate", "miss_rate"),
    "false_alarm_rate": ("false_alarm_rate",),
}
_BOUND_COLUMNS = {
    "bound": ("bound °", "#.4g"),
    "source_bound": ("each source °", "#.4g"),
    "bound_ramp_out": ("ramp out °", "#.4g"),
    "range_bound": ("range", "#.4g"),
    "gain_bound": ("gains", "#.4g"),
    "gain_bound_ramp_out": ("gains, ramp out", "#.4g"),
}


def study(
    scenario: _Scenario = None,
    output: Annotated[
        Path | None, Option(metavar="FILE.nc", help="By default, the scenario's name.")
    ] = None,
    trials: Annotated[int | None, Option(metavar="N", help="In place of the scenario's.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="In place of the scenario's.")] = None,
    picture: Annotated[Literal["png", "pdf", "svg"], Option(help="Its format.")] = "png",
    chunk_size: Annotated[int | None, Option(metavar="N", help="Trials at a time.")] = None,
    overwrite: Overwrite = False,
    device: worker_options.Device = None,
    scheduler: worker_options.Scheduler = None,
) -> None:
    """Score methods on simulated trials, against their bound.

    Writes netCDF, with a CSV table and a picture beside it. Run it again to resume.
    """
    if scenario is None:
        return _list_shipped()
    from jaxdoa.plots.reports import report_study
    from jaxdoa.simulation.results import leading_scores
    from jaxdoa.simulation.scenario import find_scenario

    path = find_scenario(scenario)
    given = {key: x for key, x in {"trials": trials, "seed": seed}.items() if x is not None}
    settings = simulation.load_scenario(path).replace(given)
    output = output or Path(f"{path.stem}.nc")
    if output.suffix != ".nc":
        raise InputError(
            f"The output is netCDF, so its name must end in .nc, and {output} does not."
        )
    results, written = report_study(
        settings,
        output,
        {output.with_suffix(f".{picture}"): _picture_of},
        overwrite,
        recorded_noise=partial(read_noise, path.parent),
        chunk_size=chunk_size,
        device=device,
        scheduler=scheduler,
    )
    leading = leading_scores(results)
    hidden = [
        name for score, names in _SHOWN_WITH.items() if score not in leading for name in names
    ]
    typer.echo(f"{settings.title or path.stem}: {settings.trials} simulated trials a point")
    _print_results(results, {k: v for k, v in _STUDY_COLUMNS.items() if k not in hidden})
    print_saved(written)


def _picture_of(results: Any) -> Any:
    from jaxdoa.plots.study import plot_study

    try:
        return plot_study(results)
    except InputError as error:
        return typer.echo(f"No picture: {error}", err=True)


def bound(
    scenario: _Scenario = None,
    output: Annotated[Path | None, Option(metavar="FILE.csv", help="Save the table too.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Print a scenario's Cramér-Rao bounds, without running its trials."""
    if scenario is None:
        return _list_shipped()
    with claimed([output] if output else [], overwrite, [Path(scenario)]) as tables:
        settings = simulation.load_scenario(scenario)
        bounds = simulation.study_bounds(settings)
        typer.echo(f"{settings.title or Path(scenario).stem}: Cramér-Rao bounds on the RMSE")
        _print_results(bounds, _BOUND_COLUMNS)
        for table in tables:
            simulation.save_csv(bounds, table)
    print_saved([output])


def _list_shipped() -> None:
    shipped = simulation.shipped_scenarios()
    rows = [
        {"name": name, "title": simulation.load_scenario(shipped[name]).title} for name in shipped
    ]
    print_table({"name": ("shipped scenario", "s"), "title": ("", "s")}, rows)


def read_noise(folder: Path, noise: Any) -> np.ndarray:
    """The snapshots that a `[noise]` table names. Its file is found from the scenario's folder."""
    if noise.file is None or noise.band is None:
        raise InputError("noise: The law 'recorded' needs the keys file and band.")
    whole = recordings.open_recording(folder / noise.file, sample_rate=noise.sample_rate)
    part = whole.excerpt(noise.start or 0.0, noise.duration)
    by_bin = wideband(part, tuple(noise.band)).snapshots
    # Frame by frame, so that an impulse stays in one run of snapshots.
    return by_bin.transpose(1, 2, 0).reshape(part.num_channels, -1)


def _print_results(results: Any, columns: dict[str, tuple[str, str]]) -> None:
    from jaxdoa.simulation.results import swept_keys

    columns = {name: column for name, column in columns.items() if name in results}
    keys = [*swept_keys(results), *{"estimator"} & set(results.dims)]
    rows = []
    for index in np.ndindex(*(results.sizes[key] for key in keys)):
        one = results[list(columns)].isel(
            dict(zip(keys, index, strict=True)), missing_dims="ignore"
        )
        row = {name: _cell(one[name].values, spec) for name, (_, spec) in columns.items()}
        rows.append(
            row | {key: str(results[key].values[i]) for key, i in zip(keys, index, strict=True)}
        )
    headings = {key: ("snr dB" if key == "snr" else key, "s") for key in keys}
    print_table(headings | {name: (x[0], "") for name, x in columns.items()}, rows)
    if results.attrs["bound_notes"]:
        typer.echo(results.attrs["bound_notes"])


def _cell(values: np.ndarray, spec: str) -> str:
    """Infinity is printed, because an infinite bound is an answer."""
    return ", ".join(format(value, spec) for value in values.ravel() if not np.isnan(value))
