"""`jaxdoa design`: where to put the sensors of a line."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from typer import Argument, Option

from jaxdoa.bounds.design import Design
from jaxdoa.cli.inputs import Overwrite
from jaxdoa.cli.printing import print_saved, print_table
from jaxdoa.core.errors import InputError
from jaxdoa.core.outputs import claimed

_COLUMNS = {
    "name": ("", "s"),
    "rms": ("RMS bound °", "#.4g"),
    "worst": ("worst °", "#.4g"),
    "sidelobe": ("highest sidelobe dB", ".1f"),
    "aperture": ("aperture", ".4g"),
    "spacing": ("least spacing", ".4g"),
}


def design(
    scenario: Annotated[
        str, Argument(metavar="SCENARIO", help="A TOML file, or the shipped example: design-line.")
    ],
    output: Annotated[
        Path | None, Option(metavar="FILE.csv", help="The geometry. By default, SCENARIO.csv.")
    ] = None,
    picture: Annotated[
        Path | None, Option(metavar="FILE.png", help="Draw the layouts, beams and bounds.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Move a line's sensors to lower the bound over a sector, with sidelobes held down."""
    from jaxdoa.plots.design import plot_design
    from jaxdoa.plots.style import check_format, save
    from jaxdoa.simulation.design_file import run_design, save_geometry

    output = output or Path(f"{Path(scenario).stem}.csv")
    if output.suffix.lower() != ".csv":
        raise InputError(f"The geometry is a table, so its name must end in .csv: {output}.")
    if picture is not None:
        check_format(picture)
    paths = list(filter(None, (output, picture)))
    with claimed(paths, overwrite, [Path(scenario)]) as (table, *drawings):
        found = run_design(scenario)
        _print_layouts(found)
        save_geometry(found.after.array, table)
        for drawing in drawings:
            save(plot_design(found), drawing)
    print_saved(paths)


def _print_layouts(found: Design) -> None:
    rows = []
    for name, placement in {"before": found.before, "after": found.after}.items():
        places = np.sort(placement.array.offsets) * placement.array.wavelength
        lengths = np.ptp(places), np.diff(places).min()
        values = name, placement.rms, placement.std.max(), placement.sidelobe_db, *lengths
        rows.append(dict(zip(_COLUMNS, values, strict=True)))
    print_table(_COLUMNS, rows)
    typer.echo(f"Sidelobes are held below {found.sidelobe_limit_db:.1f} dB.")
    if found.after is found.before:
        typer.echo("No layout within the limits beat the given one, so it is kept.")
    typer.echo(f"Positions: {', '.join(f'{x:.4g}' for x in places)}")
