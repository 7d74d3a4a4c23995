"""`jaxdoa track`: a bearing-time record of a recording of any length."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress
from typer import Option

from jaxdoa.cli import frame_options, inputs
from jaxdoa.cli.groups import with_groups
from jaxdoa.cli.printing import print_json, print_saved, print_warnings
from jaxdoa.cli.track_report import print_tables, write_record
from jaxdoa.core.errors import InputError
from jaxdoa.core.outputs import claimed
from jaxdoa.recordings.calibration import load_calibration
from jaxdoa.recordings.tracking import Frame


@with_groups
def track(
    files: inputs.Files,
    array: inputs.Array = None,
    speed: inputs.Speed = None,
    band: inputs.Band = None,
    output: Annotated[
        Path | None,
        Option(
            metavar="FILE.nc",
            help="The record, with a .csv and a .png beside it. By default NAME-track.nc, here.",
        ),
    ] = None,
    frame: frame_options.Frame = None,
    num_sources: Annotated[
        int | None, Option(metavar="N", help="The most in one frame. By default up to 8.")
    ] = None,
    false_alarm: Annotated[
        float, Option(metavar="P", help="The chance of a detection in a frame of noise.")
    ] = 0.01,
    method: Annotated[str, Option(metavar="NAME", help="auto, selfcal, cbf...")] = "auto",
    calibration: inputs.Calibration = None,
    max_gap: frame_options.MaxGap = None,
    elevation: inputs.Elevation = None,
    ranges: inputs.Ranges = None,
    responses: inputs.Responses = None,
    fit_speed: inputs.FitSpeed = False,
    sector: inputs.Sector = None,
    as_json: inputs.AsJson = False,
    overwrite: inputs.Overwrite = False,
    *,
    vessel: frame_options.Vessel,
    reading: inputs.InputOptions,
    start_time: inputs.StartTime = None,
) -> None:
    """Follow sources through a recording, and write their bearings against time.

    Needs --array or --responses, --speed and --band. Stopping it keeps the finished rows.
    """
    geometry, speed, band = inputs.required(
        array if vessel.gps else array or responses, speed, band
    )
    output = output or Path(f"{files[0].stem}-track.nc")
    if output.suffix.lower() != ".nc":
        raise InputError(f"The record is a netCDF file: end its name in .nc, not as {output}.")
    saved = [output, output.with_suffix(".csv"), output.with_suffix(".png")]
    with claimed(saved, overwrite, [*files, array, vessel.gps, calibration, responses]) as places:
        recording, positions = reading.open(files, array, start_time)
        course = vessel.placed(geometry).course(recording, positions, speed)
        document = write_record(
            recording,
            inputs.with_responses(recording, positions, responses),
            places[0],
            course,
            skipped=reading.start,
            watch=_until_stopped,
            speed=speed,
            band=band,
            frame=frame,
            num_sources=num_sources,
            method=method,
            calibration=calibration and load_calibration(calibration),
            max_gap=max_gap,
            elevation=elevation,
            fit_speed=fit_speed,
            sector=sector,
            ranges=ranges,
            false_alarm=false_alarm,
        )
        (print_json if as_json else print_tables)(document)
        print_warnings(document["warnings"])
        if document["stopped"]:
            # Part of a record does not replace a whole one.
            print_saved(places)
            raise typer.Exit(128 + signal.SIGINT)
    print_saved(saved)


@contextmanager
def _until_stopped(frames: Iterator[Frame], total: int) -> Iterator[Iterator[Frame]]:
    """The frames, under a progress bar, up to the one in hand when asked to stop."""
    bar = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())

    def watched() -> Iterator[Frame]:
        for frame in bar.track(frames, total, description="Tracking"):
            yield frame
            if requests:
                return

    with _requests_to_stop() as requests, bar:
        yield watched()


@contextmanager
def _requests_to_stop() -> Iterator[list[int]]:
    """The first Ctrl-C or kill waits for the frame in hand. A second one acts at once."""
    requests: list[int] = []

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def note(number: int, _: object) -> None:
        requests.append(number)
        restore()

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield requests
    finally:
        restore()
