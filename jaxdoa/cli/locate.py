"""`jaxdoa locate`: the sources in a recording, and the state of its sensors."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer import Option

from jaxdoa import recordings
from jaxdoa.cli import inputs
from jaxdoa.cli.printing import print_json, print_table, print_warnings
from jaxdoa.recordings.calibration import load_calibration
from jaxdoa.recordings.locating import require_method

_SOURCE_COLUMNS = {
    "angle": ("from axis °", ".2f"),
    "std": ("± °", ".2g"),
    "from_broadside": ("from broadside °", "+z.2f"),
    "compass": ("compass °", "05.1f"),
    "elevation": ("elevation °", "+z.1f"),
    "elevation_std": ("± °", ".2g"),
    "speed": ("speed m/s", ".5g"),
    "speed_std": ("± m/s", ".3g"),
    "power_db": ("power dB", "z.1f"),
    "frequency": ("Hz", ".7g"),
}
_SENSOR_COLUMNS = {
    "channel": ("channel", "d"),
    "gain_db": ("gain dB", "+z.1f"),
    "phase": ("phase °", "+z.1f"),
    "delay": ("delay s", "+z.2e"),
    "noise_db": ("noise dB", "z.1f"),
    "flags": ("flags", "s"),
}


def locate(
    files: inputs.Files,
    array: inputs.Array = None,
    speed: inputs.Speed = None,
    band: inputs.Band = None,
    num_sources: Annotated[int, Option(metavar="N", help="How many sources to report.")] = 1,
    method: Annotated[str, Option(metavar="NAME", help="selfcal, robust, music...")] = "selfcal",
    trusted: Annotated[
        str | None, Option(metavar="LIST", help="Channels known to be calibrated, such as 0,7.")
    ] = None,
    elevation: inputs.Elevation = None,
    sector: inputs.Sector = None,
    fit_speed: Annotated[
        bool, Option("--fit-speed", help="Find the apparent speed, instead of the elevation.")
    ] = False,
    calibration: inputs.Calibration = None,
    start: inputs.Start = 0.0,
    duration: inputs.Duration = None,
    channels: inputs.Channels = None,
    keep_dc: Annotated[
        bool, Option("--keep-dc", help="Keep a source that lies at exactly the carrier.")
    ] = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Save a picture here.")] = None,
    as_json: inputs.AsJson = False,
    sample_rate: inputs.SampleRate = None,
    carrier: inputs.Carrier = None,
    start_time: inputs.StartTime = None,
    variable: inputs.Variable = None,
    raw_format: inputs.RawFormat = None,
) -> None:
    """Find the sources in a recording, and what is wrong with the sensors.

    Needs --array, --speed and --band.
    """
    array, speed, band = inputs.required(array, speed, band)
    require_method(method)
    if plot:
        inputs.check_picture(plot, [*files, array, calibration])
    recording, positions = recordings.open_array(
        files,
        array,
        channels=inputs.parse_channels(channels),
        sample_rate=sample_rate,
        carrier=carrier,
        start_time=start_time,
        variable=variable,
        raw_format=raw_format,
    )
    recording = recording.excerpt(start, duration)
    located = recordings.locate(
        recording,
        positions,
        speed=speed,
        band=band,
        num_sources=num_sources,
        method=method,
        trusted=inputs.parse_channels(trusted) or (),
        elevation=elevation,
        sector=sector,
        fit_speed=fit_speed,
        calibration=load_calibration(calibration) if calibration else None,
        keep_dc=keep_dc,
    )
    document = _document(located, recording, method)
    (print_json if as_json else _print_tables)(document)
    print_warnings(document["warnings"])
    if plot:
        from jaxdoa.plots.located import located_figure
        from jaxdoa.plots.style import save

        save(located_figure(located, method, recording.name), plot)
        typer.echo(f"Saved {plot}", err=True)


def _document(
    located: recordings.Located, recording: recordings.Recording, method: str
) -> dict[str, Any]:
    found, array, compass = located.estimate, located.array, located.compass_bearings
    *bins, _, length = located.band.snapshots.shape
    unknown = np.full(len(located.angles), np.nan)
    spreads = unknown if found.elevation_std is None else found.elevation_std[found.valid]
    # Apparent speed goes as 1 / cos(elevation).
    speed_std = (
        located.speeds * np.tan(np.deg2rad(found.elevations[found.valid])) * np.deg2rad(spreads)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        power_db, noise_db = 10 * np.log10(found.powers), 10 * np.log10(found.noise)
        gain_db = 20 * np.log10(np.abs(found.gains))
    sources = [
        {
            "angle": angle,
            "std": found.std[k],
            "elevation": located.elevations[k],
            "elevation_std": spreads[k] if np.isfinite(located.elevations[k]) else None,
            "mirror": located.mirrors[k],
            "speed": located.speeds[k],
            "speed_std": speed_std[k],
            "power_db": power_db[k],
            "from_broadside": 90 - angle if array.is_line else None,
            "compass": None if compass is None else compass[k],
            "aliases": located.aliases[k],
            "frequency": located.frequencies[k],
        }
        for k, angle in enumerate(located.angles)
    ]
    sensors = [
        {
            "channel": located.channels[n],
            "gain_db": gain_db[n],
            "phase": np.angle(found.gains[n], deg=True),
            "delay": None if found.delays is None else found.delays[n],
            "noise_db": noise_db[n],
            "flags": flags,
        }
        for n, flags in enumerate(located.sensor_flags)
    ]
    return {
        "convention": array.convention,
        "sources": sources,
        "sensors": sensors,
        "warnings": located.warnings,
        "common_offset_std": located.common_offset,
        "axis": array.axis.round(6) + 0.0 if array.is_line else None,
        "method": method,
        "band": located.band.band,
        "frequency": located.frequency,
        "wavelength": array.wavelength,
        "num_bins": bins[0] if bins else 1,
        "num_snapshots": length,
        "rejected": located.rejected,
        "duration": recording.duration,
        "start_time": recording.start_time and recording.start_time.isoformat(),
    }


def _print_tables(document: dict[str, Any]) -> None:
    began = f" from {document['start_time']}" if document["start_time"] else ""
    where = "at {frequency:.7g} Hz (wavelength {wavelength:.4g} m)"
    if document["num_bins"] > 1:
        where = "in each of {num_bins} bins from {band[0]:.7g} to {band[1]:.7g} Hz"
    heading = "{method} on {num_snapshots} snapshots, {duration:.4g} s{began}, " + where
    typer.echo(heading.format(**document, began=began))
    if document["rejected"]:
        typer.echo(f"{100 * document['rejected']:.2g}% of the samples were rejected as impulses.")
    typer.echo("\nSources, strongest first" if document["sources"] else "\nNo source was found.")
    (_print_azimuths if document["axis"] is None else _print_angles)(document)
    if offset := document["common_offset_std"]:
        typer.echo(
            f"Blind calibration leaves an offset common to all sources, of about ±{offset:.2g}° at "
            "broadside.\nIt is included in ±. Calibrated channels (--trusted) can remove it."
        )
    sensors, columns = document["sensors"], _SENSOR_COLUMNS
    if any(sensor["gain_db"] or sensor["phase"] for sensor in sensors):
        typer.echo("\nSensors: the response of each, to be divided out")
    else:
        typer.echo("\nSensors: this method takes their gains and phases to be right")
        columns = {key: columns[key] for key in ("channel", "noise_db", "flags")}
    print_table(columns, sensors)


def _print_angles(document: dict[str, Any]) -> None:
    print_table(_SOURCE_COLUMNS, document["sources"])
    axis = ", ".join(f"{part:.3g}" for part in document["axis"])
    typer.echo(f"The axis points along (x, y, z) = ({axis}). ± is one standard error.")
    if any(source["compass"] is not None for source in document["sources"]):
        typer.echo("Compass bearings take y as north. A line cannot tell one from its mirror.")


def _print_azimuths(document: dict[str, Any]) -> None:
    columns = _SOURCE_COLUMNS | {"angle": ("azimuth °", ".2f")}
    print_table(columns | {"mirror": ("or azimuth, elevation °", ".1f")}, document["sources"])
    typer.echo(
        "Azimuths run anticlockwise from +x, and compass bearings clockwise from +y, taken as "
        "north.\n± is one standard error."
    )
    if any(source["mirror"] for source in document["sources"]):
        typer.echo("The direction is ambiguous: a flat array cannot tell its two sides apart.")
