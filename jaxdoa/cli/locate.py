"""`jaxdoa locate`: the sources in a recording, and the state of its sensors."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer import Option

from jaxdoa import recordings
from jaxdoa.cli import inputs
from jaxdoa.cli.printing import print_json, print_table, print_warnings
from jaxdoa.core.angles import LINE_CONVENTION
from jaxdoa.core.errors import InputError
from jaxdoa.estimators.table import find_method

_SOURCE_COLUMNS = {
    "angle": ("from axis °", ".2f"),
    "std": ("± °", ".2g"),
    "from_broadside": ("from broadside °", "+z.2f"),
    "compass": ("compass °", "05.1f"),
    "power_db": ("power dB", "z.1f"),
    "frequency": ("Hz", ".7g"),
}
_SENSOR_COLUMNS = {
    "channel": ("channel", "d"),
    "gain_db": ("gain dB", "+z.1f"),
    "phase": ("phase °", "+z.1f"),
    "noise_db": ("noise dB", "z.1f"),
    "flags": ("flags", "s"),
}


def locate(
    files: inputs.Files,
    array: inputs.Array = None,
    speed: Annotated[float | None, Option(metavar="M_PER_S", help="Of the waves.")] = None,
    band: inputs.Band = None,
    num_sources: Annotated[int, Option(metavar="N", help="How many sources to report.")] = 1,
    method: Annotated[str, Option(metavar="NAME", help="selfcal, robust, music...")] = "selfcal",
    trusted: Annotated[
        str | None, Option(metavar="LIST", help="Channels known to be calibrated, such as 0,7.")
    ] = None,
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
    if array is None:
        raise InputError("Give the sensors' positions with --array: a table of x,y,z in metres.")
    if speed is None:
        raise InputError(
            "Give the speed of the waves with --speed, in m/s: about 343 for sound in air, 1500 "
            "in the sea, and 299792458 for radio."
        )
    if band is None:
        raise InputError("Give the frequencies to use with --band LOW HIGH, in Hz.")
    find_method(method)
    if plot:
        inputs.check_picture(plot, [*files, array])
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
    found, narrow, compass = located.estimate, located.band, located.compass_bearings
    with np.errstate(divide="ignore", invalid="ignore"):
        power_db, noise_db = 10 * np.log10(found.powers), 10 * np.log10(found.noise)
        gain_db = 20 * np.log10(np.abs(found.gains))
    sources = [
        {
            "angle": angle,
            "elevation": None,
            "std": found.std[k],
            "power_db": power_db[k],
            "from_broadside": 90 - angle,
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
            "noise_db": noise_db[n],
            "flags": flags,
        }
        for n, flags in enumerate(located.sensor_flags)
    ]
    return {
        "convention": LINE_CONVENTION,
        "sources": sources,
        "sensors": sensors,
        "warnings": located.warnings,
        "common_offset_std": located.common_offset,
        "axis": narrow.array.axis.round(6) + 0.0,
        "method": method,
        "band": narrow.band,
        "frequency": narrow.frequency,
        "wavelength": narrow.array.wavelength,
        "num_snapshots": narrow.snapshots.shape[1],
        "duration": recording.duration,
        "start_time": recording.start_time and recording.start_time.isoformat(),
    }


def _print_tables(document: dict[str, Any]) -> None:
    began = f" from {document['start_time']}" if document["start_time"] else ""
    typer.echo(
        "{method} on {num_snapshots} snapshots, {duration:.4g} s{began}, at {frequency:.7g} Hz "
        "(wavelength {wavelength:.4g} m)\n".format(**document, began=began)
    )
    typer.echo("Sources, strongest first" if document["sources"] else "No source was found.")
    print_table(_SOURCE_COLUMNS, document["sources"])
    axis = ", ".join(f"{part:.3g}" for part in document["axis"])
    typer.echo(f"The axis points along (x, y, z) = ({axis}). ± is one standard error.")
    if any(source["compass"] is not None for source in document["sources"]):
        typer.echo("Compass bearings take y as north. A line cannot tell one from its mirror.")
    if offset := document["common_offset_std"]:
        typer.echo(
            f"Blind calibration leaves an offset common to all sources, of about ±{offset:.2g}° at "
            "broadside.\nIt is included in ±. Two calibrated channels (--trusted) remove it."
        )
    sensors, columns = document["sensors"], _SENSOR_COLUMNS
    if any(sensor["gain_db"] or sensor["phase"] for sensor in sensors):
        typer.echo("\nSensors: the response of each, to be divided out")
    else:
        typer.echo("\nSensors: this method takes their gains and phases to be right")
        columns = {key: columns[key] for key in ("channel", "noise_db", "flags")}
    print_table(columns, sensors)
