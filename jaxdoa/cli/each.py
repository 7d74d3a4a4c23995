"""`jaxdoa each`: locate or track the sources in every one of a set of recordings."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from jaxdoa import recordings
from jaxdoa.cli import courses, inputs, places
from jaxdoa.cli.located import document_of
from jaxdoa.cli.printing import print_warnings, strict
from jaxdoa.core.devices import on_device
from jaxdoa.core.errors import InputError
from jaxdoa.core.workers import default_workers
from jaxdoa.recordings.bearing_record import RecordWriter
from jaxdoa.recordings.calibration import load_calibration
from jaxdoa.recordings.following import Summary
from jaxdoa.recordings.locating import require_method
from jaxdoa.recordings.sets import Outcome, run_each
from jaxdoa.recordings.tracking import frames_of, tracker_for


def each(
    task: Annotated[Literal["locate", "track"], Argument(help="What to do with each file.")],
    files: Annotated[list[Path], Argument(help="Each is a whole recording.")],
    array: inputs.Array = None,
    speed: inputs.Speed = None,
    band: inputs.Band = None,
    output: Annotated[
        Path, Option(metavar="FOLDER", help="It gets a folder for each recording.")
    ] = Path("results"),
    num_sources: Annotated[int | None, Option(metavar="N", help="As for the task.")] = None,
    method: Annotated[str, Option(metavar="NAME", help="As for the task.")] = "auto",
    false_alarm: inputs.FalseAlarm = None,
    frame: courses.Frame = None,
    calibration: inputs.Calibration = None,
    elevation: inputs.Elevation = None,
    sector: inputs.Sector = None,
    fit_speed: Annotated[bool, Option("--fit-speed", help="As for the task.")] = False,
    start: inputs.Start = 0.0,
    duration: inputs.Duration = None,
    channels: inputs.Channels = None,
    sample_rate: inputs.SampleRate = None,
    carrier: inputs.Carrier = None,
    variable: inputs.Variable = None,
    raw_format: inputs.RawFormat = None,
    workers: places.Workers = None,
    device: places.Device = None,
    scheduler: places.Scheduler = None,
) -> None:
    """Locate or track the sources in many recordings, on every core or on a cluster.

    Needs --array, --speed and --band. Run it again to resume.
    """
    array, speed, band = inputs.required(array, speed, band)
    require_method(method)
    if task == "locate" and frame is not None:
        raise InputError("--frame is for tracking: locate uses all of each recording.")
    if calibration:
        load_calibration(calibration)
    if workers is None:
        with on_device("cpu" if scheduler else device):
            workers = default_workers()
    settings = {
        "speed": speed,
        "band": band,
        "num_sources": num_sources,
        "method": method,
        "false_alarm": false_alarm,
        "frame": frame,
        "calibration": calibration and calibration.absolute(),
        "elevation": elevation,
        "sector": sector,
        "fit_speed": fit_speed,
        "start": start,
        "duration": duration,
    }
    reading = {
        "channels": inputs.parse_channels(channels),
        "sample_rate": sample_rate,
        "carrier": carrier,
        "variable": variable,
        "raw_format": raw_format,
    }
    outcomes = run_each(
        _locate if task == "locate" else _track,
        files,
        array,
        output,
        settings={name: value for name, value in settings.items() if value is not None},
        reading=reading,
        workers=workers,
        scheduler=scheduler,
        device=device,
        report=_report,
    )
    if failed := sum(outcome.error is not None for outcome in outcomes):
        raise InputError(f"{failed} of the {len(outcomes)} recordings could not be used.")


def _report(outcome: Outcome) -> None:
    if outcome.error is not None:
        return typer.echo(f"Error: {outcome.file.name}: {outcome.error}", err=True)
    typer.echo(f"{'Kept' if outcome.was_done else 'Saved'} {outcome.folder}", err=True)
    print_warnings(f"{outcome.file.name}: {warning}" for warning in outcome.returned or ())


def _prepared(
    recording: recordings.Recording,
    start: float,
    duration: float | None = None,
    calibration: Path | None = None,
    **options: Any,
) -> tuple[recordings.Recording, dict[str, Any]]:
    options["calibration"] = calibration and load_calibration(calibration)
    return recording.excerpt(start, duration), options


def _locate(whole: recordings.Recording, positions: Any, folder: Path, **given: Any) -> list[str]:
    recording, options = _prepared(whole, **given)
    located = recordings.locate(recording, positions, **options)
    _save_json(document_of(located, recording, options["method"]), folder / "sources.json")
    return list(located.warnings)


def _track(whole: recordings.Recording, positions: Any, folder: Path, **given: Any) -> list[str]:
    from jaxdoa.plots.bearing_time import bearing_time_figure
    from jaxdoa.plots.style import save

    recording, options = _prepared(whole, **given)
    tracker, method = tracker_for(recording, positions, **options), options["method"]
    settings = {"method": method, "band_hz": options["band"], "frame_s": tracker.frame}
    settings |= {"skipped_s": given["start"], "recording": recording.name}
    summary = Summary(tracker.array, None)
    with RecordWriter(folder / "track.nc", tracker.array, settings) as writer:
        for frame in frames_of(recording, tracker):
            writer.add(frame)
            summary.add(frame)
    save(bearing_time_figure(summary, f"{folder.name}: {method}"), folder / "track.png")
    warnings = [*recording.warnings, *tracker.warnings, *summary.warnings]
    _save_json(warnings, folder / "warnings.json")
    return warnings


def _save_json(document: Any, path: Path) -> None:
    path.write_text(json.dumps(strict(document), indent=2, allow_nan=False) + "\n")
