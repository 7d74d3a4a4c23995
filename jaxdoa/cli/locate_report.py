"""What `jaxdoa locate` prints: one document, as JSON or as tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import typer

from jaxdoa import recordings
from jaxdoa.cli.printing import print_table, strict
from jaxdoa.core.angles import from_broadside

_DB_PER_NEPER = 20 / np.log(10)
_LEARNT = ("gain_spread", "phase_spread", "dof", "diffuse", "misfit")
_MOST_ALIASES_SHOWN = 4
_ROUNDING = 1e-3
_SOURCE_COLUMNS = {
    "angle": ("from axis °", ".2f"),
    "std": ("± °", ".2g"),
    "from_broadside": ("from broadside °", "+z.2f"),
    "compass": ("compass °", "05.1f"),
    "elevation": ("elevation °", "+z.1f"),
    "elevation_std": ("± °", ".2g"),
    "range": ("range m", ".4g"),
    "range_std": ("± m", ".2g"),
    "speed": ("speed m/s", ".5g"),
    "speed_std": ("± m/s", ".3g"),
    "power_db": ("power dB", "z.1f"),
    "frequency": ("Hz", ".7g"),
    "aliases": ("aliases °", ".1f"),
}
_SENSOR_COLUMNS = {
    "channel": ("channel", "d"),
    "gain_db": ("gain dB", "+z.1f"),
    "gain_db_std": ("± dB", ".2f"),
    "phase": ("phase °", "+z.1f"),
    "phase_std": ("± °", ".2g"),
    "delay": ("delay s", "+z.2e"),
    "noise_db": ("noise dB", "z.1f"),
    "flags": ("flags", "s"),
}


def document_of(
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
            "range": located.ranges[k],
            "range_std": None if found.range_std is None else found.range_std[k],
            "mirror": located.mirrors[k],
            "speed": located.speeds[k],
            "speed_std": speed_std[k],
            "power_db": power_db[k],
            "from_broadside": from_broadside(angle) if array.is_line else None,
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
        "geometry": recording.geometry_note,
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
        "wavelength": array.wavelength if array.has_positions else None,
        "num_bins": bins[0] if bins else 1,
        "num_snapshots": length,
        "rejected": located.rejected,
        **{name: getattr(found, name) for name in _LEARNT},
        "duration": recording.duration,
        "start_time": recording.start_time and recording.start_time.isoformat(),
    }


def print_tables(document: dict[str, Any]) -> None:
    """What was used, what was learnt, the sources and the sensors."""
    began = f" from {document['start_time']}" if document["start_time"] else ""
    where = "at {frequency:.7g} Hz (wavelength {wavelength:.4g} m)"
    if document["wavelength"] is None:
        where = "at {frequency:.7g} Hz"
    if document["num_bins"] > 1:
        where = "in each of {num_bins} bins from {band[0]:.7g} to {band[1]:.7g} Hz"
    heading = "{method} on {num_snapshots} snapshots, {duration:.4g} s{began}, " + where
    typer.echo(heading.format(**document, began=began))
    for finding in _findings(strict(document)):
        typer.echo(finding)
    if document["sources"]:
        typer.echo("\nSources, strongest first")
        rows = [x | {"aliases": x["aliases"][:_MOST_ALIASES_SHOWN]} for x in document["sources"]]
        (_print_azimuths if document["axis"] is None else _print_angles)(
            document | {"sources": rows}
        )
        if any(source["range"] == np.inf for source in document["sources"]):
            typer.echo("A source with no range cannot be told from a distant one.")
    else:
        typer.echo("\nNo source was found.")
    if (offset := document["common_offset_std"]) and document["sources"]:
        typer.echo(
            f"Blind calibration leaves an offset common to all sources, of about ±{offset:.2g}° at "
            "broadside.\nIt is included in ±. Calibrated channels (--trusted) can remove it."
        )
    sensors, columns = document["sensors"], _SENSOR_COLUMNS
    if any(abs(sensor["gain_db"]) + abs(sensor["phase"]) > _ROUNDING for sensor in sensors):
        typer.echo("\nSensors: the response of each, to be divided out")
    else:
        why = "this method takes their gains and phases to be right"
        typer.echo(
            f"\nSensors: {why if document['gain_spread'] is None else 'no errors were found'}"
        )
        columns = {key: columns[key] for key in ("channel", "noise_db", "flags")}
    print_table(columns, sensors)


def _findings(document: dict[str, Any]) -> Iterator[str]:
    """What was learnt of the sensors and the noise."""
    gain, phase, dof = document["gain_spread"], document["phase_spread"], document["dof"]
    if gain or phase:
        yield f"The sensors' errors are {gain:.0%} in gain and {phase:.1f}° in phase, rms."
    if dof:
        yield f"The noise's tails are those of Student's t with {dof:.3g} degrees of freedom."
    if document["rejected"]:
        yield f"{100 * document['rejected']:.2g}% of the samples were rejected as impulses."
    if (document["diffuse"] or 0) >= 0.01:
        yield f"{document['diffuse']:.0%} of the noise is a field that the sensors share."


def _print_angles(document: dict[str, Any]) -> None:
    print_table(_SOURCE_COLUMNS, document["sources"])
    axis = ", ".join(f"{part:.3g}" for part in document["axis"])
    typer.echo(f"The axis points along (x, y, z) = ({axis}). ± is one standard error.")
    if any(source["compass"] is not None for source in document["sources"]):
        typer.echo("Compass bearings take y as north. A line cannot tell one from its mirror.")


def _print_azimuths(document: dict[str, Any]) -> None:
    columns = _SOURCE_COLUMNS | {"angle": ("azimuth °", ".2f")}
    columns["aliases"] = "aliases: azimuth, elevation °", ".1f"
    print_table(columns | {"mirror": ("or azimuth, elevation °", ".1f")}, document["sources"])
    typer.echo(
        "Azimuths run anticlockwise from +x, and compass bearings clockwise from +y, taken as "
        "north.\n± is one standard error."
    )
    if any(source["mirror"] for source in document["sources"]):
        typer.echo("The direction is ambiguous: a flat array cannot tell its two sides apart.")
