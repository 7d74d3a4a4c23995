"""The tables of `jaxdoa locate`."""

from collections.abc import Iterator
from typing import Any

import typer

from jaxdoa.cli.printing import print_table, strict

_MOST_ALIASES_SHOWN = 4
_ROUNDING = 1e-3
_SOURCE_COLUMNS = {
    "angle": ("from axis °", ".2f"),
    "std": ("± °", ".2g"),
    "from_broadside": ("from broadside °", "+z.2f"),
    "compass": ("compass °", "05.1f"),
    "elevation": ("elevation °", "+z.1f"),
    "elevation_std": ("± °", ".2g"),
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


def print_tables(document: dict[str, Any]) -> None:
    """What was used, what was learnt, the sources and the sensors."""
    began = f" from {document['start_time']}" if document["start_time"] else ""
    where = "at {frequency:.7g} Hz (wavelength {wavelength:.4g} m)"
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
