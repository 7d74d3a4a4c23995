"""`jaxdoa locate`: the sources in a recording, and the state of its sensors."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from jaxdoa import recordings
from jaxdoa.cli import inputs
from jaxdoa.cli.located import document_of, print_tables
from jaxdoa.cli.printing import print_json, print_warnings
from jaxdoa.recordings.calibration import load_calibration
from jaxdoa.recordings.locating import require_method


def locate(
    files: inputs.Files,
    array: inputs.Array = None,
    speed: inputs.Speed = None,
    band: inputs.Band = None,
    num_sources: Annotated[
        int | None, Option(metavar="N", help="How many sources to report. Otherwise all are found.")
    ] = None,
    method: Annotated[str, Option(metavar="NAME", help="auto, selfcal, robust, music...")] = "auto",
    false_alarm: inputs.FalseAlarm = None,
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
        false_alarm=false_alarm,
        trusted=inputs.parse_channels(trusted) or (),
        elevation=elevation,
        sector=sector,
        fit_speed=fit_speed,
        calibration=load_calibration(calibration) if calibration else None,
        keep_dc=keep_dc,
    )
    document = document_of(located, recording, method)
    (print_json if as_json else print_tables)(document)
    print_warnings(document["warnings"])
    if plot:
        from jaxdoa.plots.located import located_figure
        from jaxdoa.plots.style import save

        save(located_figure(located, method, recording.name), plot)
        typer.echo(f"Saved {plot}", err=True)
