"""`jaxdoa track`: a bearing-time record of a recording of any length."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress
from typer import Option

from jaxdoa import recordings
from jaxdoa.cli import courses, inputs
from jaxdoa.cli.printing import print_json, print_table, print_warnings
from jaxdoa.core.errors import InputError
from jaxdoa.recordings.bearing_record import RecordWriter
from jaxdoa.recordings.calibration import load_calibration
from jaxdoa.recordings.following import Summary
from jaxdoa.recordings.tracking import Tracker, frames_of, tracker_for

_MOST_TRACKS_SHOWN = 20
_COLUMNS = {
    "track": ("track", "d"),
    "start": ("from s", ".7g"),
    "end": ("to s", ".7g"),
    "detections": ("detections", "d"),
    "first_angle": ("first °", ".2f"),
    "last_angle": ("last °", ".2f"),
}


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
    frame: courses.Frame = None,
    num_sources: Annotated[
        int | None, Option(metavar="N", help="The most in one frame. By default up to 8.")
    ] = None,
    false_alarm: Annotated[
        float, Option(metavar="P", help="The chance of a detection in a frame of noise.")
    ] = 0.01,
    method: Annotated[str, Option(metavar="NAME", help="auto, selfcal, cbf...")] = "auto",
    calibration: inputs.Calibration = None,
    max_gap: Annotated[
        float | None, Option(metavar="S", help="Silence that a track outlives: ten frames.")
    ] = None,
    elevation: inputs.Elevation = None,
    fit_speed: Annotated[
        bool, Option("--fit-speed", help="Find the apparent speed, instead of the elevation.")
    ] = False,
    sector: inputs.Sector = None,
    start: inputs.Start = 0.0,
    duration: inputs.Duration = None,
    channels: inputs.Channels = None,
    as_json: inputs.AsJson = False,
    gps: courses.Gps = None,
    position: courses.Position = None,
    heading: courses.Heading = None,
    vessel: courses.Vessel = None,
    sample_rate: inputs.SampleRate = None,
    carrier: inputs.Carrier = None,
    start_time: inputs.StartTime = None,
    variable: inputs.Variable = None,
    raw_format: inputs.RawFormat = None,
) -> None:
    """Follow sources through a recording, and write their bearings against time.

    Needs --array, --speed and --band. Stopping it keeps the rows that are finished.
    """
    array, speed, band = inputs.required(array, speed, band)
    output = output or Path(f"{files[0].stem}-track.nc")
    if output.suffix.lower() != ".nc":
        raise InputError(f"The record is a netCDF file: end its name in .nc, not as {output}.")
    saved = [output, output.with_suffix(".csv"), output.with_suffix(".png")]
    for path in saved:
        inputs.check_output(path, [*files, array, gps, calibration])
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
    course = courses.read_course(gps, position, heading, vessel, array, recording, positions, speed)
    tracker = tracker_for(
        recording,
        positions,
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
        false_alarm=false_alarm,
    )
    settings = {"method": method, "band_hz": band, "frame_s": tracker.frame, "skipped_s": start}
    summary = Summary(tracker.array, course)
    with RecordWriter(output, tracker.array, settings | {"recording": recording.name}) as writer:
        is_stopped = _run(recording, tracker, writer, summary)

    document: dict[str, Any] = {
        "convention": tracker.array.convention,
        **settings,
        "start_time": recording.start_time and recording.start_time.isoformat(),
        "frames": summary.num_frames,
        "tracks": [{key: getattr(span, key) for key in _COLUMNS} for span in summary.tracks],
        "gps": course
        and {"rmse": summary.rmse, "frames": summary.num_known, "matched": summary.num_matched},
        "warnings": [*recording.warnings, *tracker.warnings, *summary.warnings],
        "stopped": is_stopped,
    }
    (print_json if as_json else _print_tables)(document)
    print_warnings(document["warnings"])
    if summary.frames:
        from jaxdoa.plots.bearing_time import bearing_time_figure
        from jaxdoa.plots.style import save

        save(bearing_time_figure(summary, f"{recording.name}: {method}"), saved[2])
        typer.echo(f"Saved {', '.join(map(str, saved))}", err=True)
    if is_stopped:
        raise typer.Exit(128 + signal.SIGINT)


def _run(
    recording: recordings.Recording, tracker: Tracker, writer: RecordWriter, summary: Summary
) -> bool:
    """Whether it was stopped before the end."""
    console = Console(stderr=True)
    total = recording.num_samples // tracker.frame_samples
    with (
        _requests_to_stop() as requests,
        Progress(console=console, transient=True, disable=not sys.stderr.isatty()) as progress,
    ):
        for frame in progress.track(frames_of(recording, tracker), total, description="Tracking"):
            writer.add(frame, float(summary.true_angles(frame.time)))
            summary.add(frame)
            if requests:
                return summary.num_frames < total
    return False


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


def _print_tables(document: dict[str, Any]) -> None:
    began = f" from {document['start_time']}" if document["start_time"] else ""
    stopped = ", and then stopped" if document["stopped"] else ""
    typer.echo(
        "{method} on {frames} frames of {frame_s:.4g} s".format(**document) + began + stopped
    )
    tracks = document["tracks"]
    typer.echo("\nTracks, longest first" if tracks else "\nNo track was found.")
    print_table(_COLUMNS, tracks[:_MOST_TRACKS_SHOWN])
    if tracks[_MOST_TRACKS_SHOWN:]:
        typer.echo("  The shorter ones are in the record.")
    typer.echo(f"Angles are in {document['convention']}.")
    if (gps := document["gps"]) and gps["matched"]:
        typer.echo(
            "\nRMSE against the GPS track: {rmse:.3f}°, over the {matched} of its {frames} frames "
            "in which a track follows it.".format(**gps)
        )
    elif gps:
        typer.echo("\nNothing was detected near the GPS track. Check --position and --heading.")
