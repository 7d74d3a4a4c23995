"""`jaxdoa papers`: the simulated figures of both papers."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from jaxdoa.cli import worker_options
from jaxdoa.cli.inputs import Overwrite
from jaxdoa.core.execution.devices import on_device


def papers(
    more: Annotated[list[str] | None, Argument(hidden=True, metavar="NAME")] = None,
    output: Annotated[Path, Option(metavar="FOLDER", help="Made if need be.")] = Path("figures"),
    only: Annotated[
        list[str] | None,
        Option(metavar="NAME...", help="Figures such as paper1/figure5, or all of paper2."),
    ] = None,
    methods: Annotated[
        str | None, Option(metavar="A,B", help="Run only these, such as selfcal,sbac.")
    ] = None,
    trials: Annotated[
        int | None, Option(metavar="N", help="In place of the papers' 200 and 500.")
    ] = None,
    overwrite: Overwrite = False,
    workers: worker_options.Workers = None,
    device: worker_options.Device = None,
) -> None:
    """Draw the simulated figures of both papers, with our solvers and the bounds added.

    Writes a picture for each figure, and netCDF and CSV for each study. Run it again to resume.
    """
    from jaxdoa.plots.papers import draw_papers

    # An option takes one value, so the names after the first arrive as arguments.
    names = [*(only or []), *(more or [])]
    labels = [] if methods is None else [label.strip() for label in methods.split(",")]
    kept = set() if overwrite else set(output.glob("*.png"))
    with on_device(device):
        for path in draw_papers(
            output, names, methods=labels, trials=trials, workers=workers, overwrite=overwrite
        ):
            typer.echo(f"{'Kept' if path in kept else 'Drew'} {path}.", err=True)
