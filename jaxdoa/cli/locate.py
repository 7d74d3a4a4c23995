"""`jaxdoa locate`: the sources in a recording, and the state of its sensors."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer import Option

from jaxdoa import recordings
from jaxdoa.cli import inputs
from jaxdoa.cli.located import print_tables
from jaxdoa.cli.printing import print_json, print_warnings
from jaxdoa.recordings.calibration import load_calibration
from jaxdoa.recordings.locating import require_method

_DB_PER_NEPER = 20 / np.log(10)
_LEARNT = ("gain_spread", "phase_spread", "dof", "diffuse", "misfit")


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
    document = _document(located, recording, method)
    (print_json if as_json else print_tables)(document)
    print_warnings(document["warnings"])
    if plot:
        from jaxdoa.plots.located import located_figure
        from jaxdoa.plots.style import save

        save(located_figure(located, method, recording.name), plot)
        typer.echo(f"Saved {plot}", err=True)


def _document(
    located: recordings.Located, recording: recordings.Recording, method: str
) -> dict[str, Any]:
    """What `--json` prints, and the tables are made from."""
    found, array, compass = located.estimate, located.array, located.compass_bearings
    cause = located.diagnosis.cause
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
            "gain_db_std": None if found.gain_std is None else _DB_PER_NEPER * found.gain_std[n],
            "phase": np.angle(found.gains[n], deg=True),
            "phase_std": None if found.phase_std is None else found.phase_std[n],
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
        "doubts": [str(doubt.name).lower() for doubt in located.diagnosis.doubts],
        "cause": cause
        and {"kind": str(cause.doubt.name).lower(), "order": cause.order, "scale": cause.scale},
        "common_offset_std": located.common_offset,
        "axis": array.axis.round(6) + 0.0 if array.is_line else None,
        "method": method,
        "band": located.band.band,
        "frequency": located.frequency,
        "wavelength": array.wavelength,
        "num_bins": bins[0] if bins else 1,
        "num_snapshots": length,
        "rejected": located.rejected,
        **{name: getattr(found, name) for name in _LEARNT},
        "duration": recording.duration,
        "start_time": recording.start_time and recording.start_time.isoformat(),
    }
