"""`jaxdoa locate`: the sources in a recording, and the state of its sensors."""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxdoa import recordings
from jaxdoa.cli import inputs
from jaxdoa.cli.groups import with_groups
from jaxdoa.cli.locate_report import document_of, print_tables
from jaxdoa.cli.printing import print_json, print_saved, print_warnings
from jaxdoa.recordings.calibration import load_calibration
from jaxdoa.recordings.locating import require_method


@with_groups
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
    trusted: inputs.Trusted = None,
    elevation: inputs.Elevation = None,
    sector: inputs.Sector = None,
    ranges: inputs.Ranges = None,
    responses: inputs.Responses = None,
    fit_speed: inputs.FitSpeed = False,
    calibration: inputs.Calibration = None,
    keep_dc: inputs.KeepDc = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Save a picture here.")] = None,
    as_json: inputs.AsJson = False,
    overwrite: inputs.Overwrite = False,
    *,
    reading: inputs.InputOptions,
    start_time: inputs.StartTime = None,
) -> None:
    """Find the sources in a recording, and what is wrong with the sensors.

    Needs --array or --responses, --speed and --band.
    """
    _, speed, band = inputs.required(array or responses, speed, band)
    require_method(method)
    with inputs.pictures([plot], overwrite, [*files, array, calibration, responses]) as pictures:
        recording, positions = reading.open(files, array, start_time)
        located = recordings.locate(
            recording,
            inputs.with_responses(recording, positions, responses),
            speed=speed,
            band=band,
            num_sources=num_sources,
            method=method,
            false_alarm=false_alarm,
            trusted=inputs.parse_channels(trusted) or (),
            elevation=elevation,
            sector=sector,
            ranges=ranges,
            fit_speed=fit_speed,
            calibration=load_calibration(calibration) if calibration else None,
            keep_dc=keep_dc,
        )
        document = document_of(located, recording, method)
        (print_json if as_json else print_tables)(document)
        print_warnings(document["warnings"])
        for picture in pictures:
            from jaxdoa.plots.located import located_figure
            from jaxdoa.plots.style import save

            save(located_figure(located, method, recording.name), picture)
    print_saved([plot])
