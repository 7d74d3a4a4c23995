"""The picture of `jaxdoa demo`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxdoa.core.result import Estimate
from jaxdoa.plots.panels import draw_spectrum, mark_angles
from jaxdoa.plots.style import BLUE, INK, ORANGE, new_figure


class Comparison(NamedTuple):
    """One of our methods and MUSIC, on the same simulated snapshots."""

    truth: Sequence[float]
    method: str
    ours: Estimate
    music: Estimate


def demo_figure(uncalibrated: Comparison, gains: np.ndarray, impulsive: Comparison) -> Figure:
    """Both scenarios' spectra, and the first one's true and recovered `gains`."""
    figure, ((first, amplitude), (second, phase)) = new_figure(2, 2)
    _draw_spectra(first, uncalibrated, "Wrong gains and phases, and unequal noise")
    _draw_spectra(second, impulsive, "Impulsive noise")
    for axes, part, quantity in (
        (amplitude, np.abs, "Gain"),
        (phase, lambda x: np.angle(x, deg=True), "Phase (°)"),
    ):
        axes.plot(part(gains), "o:", color=INK, fillstyle="none", markersize=9, label="truth")
        axes.plot(part(uncalibrated.ours.gains), "o", color=BLUE, label=uncalibrated.method)
        axes.set(xlabel="Sensor", ylabel=quantity, xticks=range(len(gains)))
        axes.set_title("The sensors of the first scenario")
        axes.legend()
    figure.suptitle("Simulated data")
    return figure


def _draw_spectra(axes: Axes, comparison: Comparison, title: str) -> None:
    truth, method, ours, music = comparison
    draw_spectrum(axes, music.grid, music.spectrum, "MUSIC", ORANGE)
    draw_spectrum(axes, ours.grid, ours.spectrum, method)
    mark_angles(axes, truth, "truth")
    axes.set_title(title)
    axes.legend(loc="upper right")
