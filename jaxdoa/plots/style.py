"""The look that every figure shares, and saving one."""

import warnings
from pathlib import Path
from typing import Any

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from jaxdoa.core.errors import InputError
from jaxdoa.core.files import replacing

# Okabe and Ito's colours, which readers with any kind of colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
COLOURS = (BLUE, ORANGE, GREEN, RED, "#CC79A7", "#56B4E9", "#F0E442")
INK = "#222222"

_PANEL_INCHES = (5.6, 3.4)
_DOTS_PER_INCH = 130


def new_figure(rows: int = 1, columns: int = 1) -> tuple[Figure, Any]:
    """A figure and its axes, shaped as `Figure.subplots` shapes them: one, a row, or a table."""
    width, height = _PANEL_INCHES
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    axes = figure.subplots(rows, columns)
    for panel in figure.axes:
        panel.set_prop_cycle(color=COLOURS)
        panel.set_axisbelow(True)
        panel.grid(color="0.9")
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def check_format(path: str | Path) -> None:
    """Refuse a name whose ending is not a kind of picture, before any work is done for it."""
    if Path(path).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"Cannot save a picture as {path}: end its name in .png, .svg or .pdf.")


def save(figure: Figure, path: str | Path) -> None:
    """Write the figure in the format that the name's ending says, whole or not at all."""
    check_format(path)
    with replacing(path) as scratch, warnings.catch_warnings():
        # A file's name in a title may be in a script that the font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(scratch, dpi=_DOTS_PER_INCH)
