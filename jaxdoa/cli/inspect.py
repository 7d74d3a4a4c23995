"""`jaxdoa inspect`: what a recording holds, and which of its channels are faulty."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from typer import Option

from jaxdoa import recordings
from jaxdoa.cli import inputs
from jaxdoa.cli.groups import with_groups
from jaxdoa.cli.printing import print_json, print_saved, print_table, print_warnings
from jaxdoa.core.geometry import SensorArray
from jaxdoa.recordings.recording import checked_positive

_COLUMNS = {
    "channel": ("channel", "d"),
    "name": ("name", "s"),
    "level_db": ("level dB", "z.1f"),
    "offset": ("offset", "z.4g"),
    "peak": ("peak", ".6g"),
    "clipped_share": ("clipped", ".3%"),
    "kurtosis": ("excess kurtosis", "z.1f"),
    "flags": ("flags", "s"),
}


@with_groups
def inspect(
    files: inputs.Files,
    array: inputs.Array = None,
    speed: inputs.Speed = None,
    band: inputs.Band = None,
    output: Annotated[
        Path, Option("--output", "--plot", metavar="FILE", help="Where to save the picture.")
    ] = Path("jaxdoa-inspect.png"),
    plot_array: Annotated[
        Path | None,
        Option(metavar="FILE", help="Draw the array and its beam. Needs --array, --speed, --band."),
    ] = None,
    as_json: inputs.AsJson = False,
    overwrite: inputs.Overwrite = False,
    *,
    reading: inputs.InputOptions,
    start_time: inputs.StartTime = None,
) -> None:
    """Say what a recording holds, and which channels are faulty.

    Finds channels that are dead, clipped, inverted, noisy or impulsive.
    """
    from jaxdoa.plots.health import health_figure
    from jaxdoa.plots.style import save

    if plot_array:
        array, speed, band = inputs.required(array, speed, band)
    with inputs.pictures([output, plot_array], overwrite, [*files, array]) as places:
        recording, positions = reading.open(files, array, start_time)
        health = recordings.inspect(recording, positions, band)
        document = _document(health, recording)
        (print_json if as_json else _print_tables)(document)
        print_warnings(document["warnings"])
        save(health_figure(health, recording), places[0])
        if plot_array and band:
            from jaxdoa.plots import array as drawing

            # Grating lobes appear first at the top of the band.
            wavelength = checked_positive(speed, "The speed") / band[1]
            save(drawing.plot_array(SensorArray(positions, wavelength)), places[1])
    print_saved([output, plot_array])


def _document(health: recordings.Health, recording: recordings.Recording) -> dict[str, Any]:
    with np.errstate(divide="ignore"):
        level_db = 10 * np.log10(health.power)
    sensors = [
        {
            "channel": recording.channels[n],
            "name": recording.labels[n] if recording.labels else None,
            "level_db": level_db[n],
            "offset": health.offset[n],
            "peak": health.peak[n],
            "clipped_share": health.clipped_share[n] or None,
            "kurtosis": health.kurtosis[n],
            "polarity": health.polarity[n] or None,
            "flags": flags,
        }
        for n, flags in enumerate(health.flags)
    ]
    return {
        "name": recording.name,
        "format": recording.kind,
        "num_channels": recording.num_channels,
        "num_samples": recording.num_samples,
        "sample_rate": recording.sample_rate,
        "duration": recording.duration,
        "carrier": recording.carrier,
        "start_time": recording.start_time and recording.start_time.isoformat(),
        "sensors": sensors,
        "warnings": [*recording.warnings, *health.warnings],
    }


def _print_tables(document: dict[str, Any]) -> None:
    typer.echo(
        "{name}\n  {format}\n  {num_channels} × {num_samples} samples at {sample_rate:.10g} Hz, "
        "{duration:.6g} s".format(**document)
    )
    if document["carrier"] is not None:
        typer.echo(f"  Carrier {document['carrier']:.10g} Hz")
    typer.echo(f"  Start time {document['start_time'] or 'unknown'}\n")
    print_table(_COLUMNS, document["sensors"])
    flagged = [str(sensor["channel"]) for sensor in document["sensors"] if sensor["flags"]]
    typer.echo(f"\nFlagged channels: {', '.join(flagged) or 'none'}")
