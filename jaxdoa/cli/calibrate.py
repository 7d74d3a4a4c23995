"""`jaxdoa calibrate`: measure each sensor's gain, phase and delay, and save them."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer import Option

from jaxdoa.cli import frame_options, inputs
from jaxdoa.cli.groups import with_groups
from jaxdoa.cli.printing import print_json, print_saved, print_table, print_warnings
from jaxdoa.core.errors import InputError
from jaxdoa.core.outputs import claimed, require_writable
from jaxdoa.recordings import calibrating
from jaxdoa.recordings.calibration import save_calibration

_COLUMNS = {
    "channel": ("channel", "d"),
    "gain_db": ("gain dB", "+z.2f"),
    "phase": ("phase °", "+z.1f"),
    "delay": ("delay s", "+z.2e"),
    "flags": ("flags", "s"),
}


@with_groups
def calibrate(
    files: inputs.Files,
    array: inputs.Array = None,
    speed: inputs.Speed = None,
    band: inputs.Band = None,
    output: Annotated[
        Path | None, Option(metavar="FILE.json", help="By default NAME-calibration.json, here.")
    ] = None,
    known: Annotated[
        list[str] | None,
        Option(
            metavar="ANGLE[:ELEVATION]",
            help="A still source, in degrees as locate reports them. Repeat it for several.",
        ),
    ] = None,
    num_sources: Annotated[
        int | None, Option(metavar="N", help="The most, known or not. By default counted.")
    ] = None,
    strongest: Annotated[
        bool,
        Option("--strongest", help="The first known source is the loudest of several."),
    ] = False,
    noise_source: Annotated[
        bool, Option("--noise-source", help="One source is wired to all channels, in phase.")
    ] = False,
    delays_only: Annotated[
        bool,
        Option("--delays-only", help="Take every phase for a delay, even if the data cannot tell."),
    ] = False,
    method: Annotated[str, Option(metavar="NAME", help="auto, selfcal or robust.")] = "auto",
    frame: frame_options.Frame = None,
    elevation: inputs.Elevation = None,
    keep_dc: inputs.KeepDc = False,
    as_json: inputs.AsJson = False,
    overwrite: inputs.Overwrite = False,
    *,
    vessel: frame_options.Vessel,
    reading: inputs.InputOptions,
    start_time: inputs.StartTime = None,
) -> None:
    """Measure the sensors' responses, for the --calibration of locate and track.

    Needs --array, --speed and --band. Without --known, --gps or --noise-source it is blind.
    """
    array, speed, band = inputs.required(array, speed, band)
    output = output or Path(f"{files[0].stem}-calibration.json")
    sources = [*files, array, vessel.gps]
    require_writable([output], overwrite, sources)
    if output.suffix.lower() != ".json":
        raise InputError(f"A calibration is a JSON file: end its name in .json, not as {output}.")
    angles, elevations = _parse_known(known or [])
    with claimed([output], overwrite, sources) as (place,):
        recording, positions = reading.open(files, array, start_time)
        course = vessel.placed(array).course(recording, positions, speed)
        result = calibrating.calibrate(
            recording,
            positions,
            speed=speed,
            band=band,
            angles=angles,
            elevations=elevations,
            course=course,
            num_sources=num_sources,
            strongest=strongest,
            noise_source=noise_source,
            keep_dc=keep_dc,
            method=method,
            frame=frame,
            elevation=elevation,
        )
        if delays_only:
            result = result._replace(calibration=result.calibration.as_delays())
        save_calibration(result.calibration, place)
    warnings = [*recording.warnings, *(course.warnings if course else ()), *result.warnings]
    document = _document(result) | {"warnings": warnings}
    (print_json if as_json else _print_tables)(document)
    print_warnings(document["warnings"])
    print_saved([output])


def _parse_known(texts: list[str]) -> tuple[list[float], list[float]]:
    try:
        sources = [[float(part) for part in text.split(":", 1)] for text in texts]
    except ValueError as error:
        raise InputError(f"--known takes an angle, or azimuth:elevation, not {texts}.") from error
    return [source[0] for source in sources], [x for source in sources for x in source[1:]]


def _document(result: calibrating.Calibrated) -> dict[str, Any]:
    calibration = result.calibration
    sensors = [
        {
            "channel": channel,
            "gain_db": 20 * np.log10(abs(gain)) if gain else None,
            "phase": np.angle(gain, deg=True) if gain else None,
            "delay": delay if gain else None,
            "flags": [] if gain else ["dead"],
        }
        for channel, gain, delay in zip(
            calibration.channels, calibration.gains, calibration.delays, strict=True
        )
    ]
    return {
        "sensors": sensors,
        "reference_hz": calibration.reference,
        "band_hz": calibration.band,
        "blind": calibration.is_blind,
        "shift": result.shift,
        "scatter": result.scatter,
        "sightings": result.num_sightings,
        "misfit": result.misfit,
        "phase_std": result.phase_std,
    }


def _print_tables(document: dict[str, Any]) -> None:
    typer.echo(
        f"The response of each sensor at {document['reference_hz']:.7g} Hz, to be divided out"
    )
    print_table(_COLUMNS, document["sensors"])
    if document["blind"]:
        typer.echo("Blind: an offset common to all bearings remains. --known or --gps removes it.")
    elif document["sightings"]:
        typer.echo(
            "The known directions moved the blind ones by {shift:.3f}° at broadside. Their "
            "{sightings} sightings scatter by {scatter:.3f}°.".format(**document)
        )
    else:
        typer.echo("One source, fitted directly: phases to ±{phase_std:.2g}°.".format(**document))
    if np.isfinite(document["misfit"]):
        typer.echo("Beyond the noise, the data depart from it by {misfit:.1f}°.".format(**document))
