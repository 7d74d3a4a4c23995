"""`jaxdoa each`: locate or track the sources in every one of a set of recordings."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from jaxdoa.cli import frame_options, inputs, worker_options
from jaxdoa.cli.groups import with_groups
from jaxdoa.cli.locate_report import document_of
from jaxdoa.cli.printing import print_warnings, to_json
from jaxdoa.cli.track_report import write_record
from jaxdoa.core.errors import InputError
from jaxdoa.core.execution.devices import on_device
from jaxdoa.core.execution.workers import default_workers
from jaxdoa.recordings import Recording, locate, read_gps
from jaxdoa.recordings.calibration import load_calibration
from jaxdoa.recordings.locating import require_method
from jaxdoa.recordings.sets import Outcome, run_each


@with_groups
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
    trusted: inputs.Trusted = None,
    keep_dc: inputs.KeepDc = False,
    frame: frame_options.Frame = None,
    max_gap: frame_options.MaxGap = None,
    calibration: inputs.Calibration = None,
    elevation: inputs.Elevation = None,
    sector: inputs.Sector = None,
    ranges: inputs.Ranges = None,
    responses: inputs.Responses = None,
    fit_speed: inputs.FitSpeed = False,
    overwrite: inputs.Overwrite = False,
    *,
    vessel: frame_options.Vessel,
    reading: inputs.InputOptions,
    workers: worker_options.Workers = None,
    device: worker_options.Device = None,
    scheduler: worker_options.Scheduler = None,
) -> None:
    """Locate or track the sources in many recordings, on every core or on a cluster.

    Needs --array, --speed and --band. Run it again to resume.
    """
    array, speed, band = inputs.required(array, speed, band)
    require_method(method)
    if task == "locate" and (frame, max_gap, vessel.gps) != (None, None, None):
        raise InputError(
            "--frame, --max-gap and --gps are for track: locate uses all of each recording."
        )
    if task == "track" and (trusted is not None or keep_dc):
        raise InputError("--trusted and --keep-dc are for locate, and not for track.")
    # What would fail for every recording is refused once, here.
    placed = vessel.placed(array)
    if vessel.gps:
        read_gps(vessel.gps, vessel.vessel)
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
        "calibration": calibration and calibration.absolute(),
        "elevation": elevation,
        "sector": sector,
        "ranges": ranges,
        "responses": responses and responses.absolute(),
        "fit_speed": fit_speed,
        "start": reading.start,
        "duration": reading.duration,
        "trusted": inputs.parse_channels(trusted),
        "keep_dc": keep_dc or None,
        "frame": frame,
        "max_gap": max_gap,
        "vessel": vessel.gps and placed._replace(gps=vessel.gps.absolute()),
    }
    outcomes = run_each(
        _locate if task == "locate" else _track,
        files,
        array,
        output,
        settings={name: value for name, value in settings.items() if value is not None},
        reading=reading.keywords(),
        workers=workers,
        scheduler=scheduler,
        device=device,
        report=_report,
        overwrite=overwrite,
    )
    if failed := sum(outcome.error is not None for outcome in outcomes):
        raise InputError(f"{failed} of the {len(outcomes)} recordings could not be used.")


def _report(outcome: Outcome) -> None:
    if outcome.error is not None:
        return typer.echo(f"Error: {outcome.file.name}: {outcome.error}", err=True)
    typer.echo(f"{'Kept' if outcome.was_done else 'Saved'} {outcome.folder}", err=True)
    print_warnings(f"{outcome.file.name}: {warning}" for warning in outcome.returned or ())


def _locate(
    whole: Recording,
    positions: Any,
    folder: Path,
    start: float,
    duration: float | None = None,
    calibration: Path | None = None,
    responses: Path | None = None,
    **options: Any,
) -> list[str]:
    recording = whole.excerpt(start, duration)
    options["calibration"] = calibration and load_calibration(calibration)
    located = locate(recording, inputs.with_responses(recording, positions, responses), **options)
    _save_json(document_of(located, recording, options["method"]), folder / "sources.json")
    return located.warnings


def _track(
    whole: Recording,
    positions: Any,
    folder: Path,
    start: float,
    duration: float | None = None,
    calibration: Path | None = None,
    responses: Path | None = None,
    vessel: frame_options.PlacedVessel | None = None,
    **options: Any,
) -> list[str]:
    recording = whole.excerpt(start, duration)
    options["calibration"] = calibration and load_calibration(calibration)
    if vessel and recording.start_time is None:
        raise InputError("It does not say when it began. Use jaxdoa track, with --start-time.")
    course = vessel.course(recording, positions, options["speed"]) if vessel else None
    sensors = inputs.with_responses(recording, positions, responses)
    document = write_record(
        recording, sensors, folder / "track.nc", course, skipped=start, **options
    )
    _save_json(document, folder / "tracks.json")
    _save_json(document["warnings"], folder / "warnings.json")
    return document["warnings"]


def _save_json(document: Any, path: Path) -> None:
    path.write_text(to_json(document) + "\n", "utf-8")
