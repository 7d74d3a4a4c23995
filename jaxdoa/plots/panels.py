"""Panels that several figures share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxdoa.plots.style import BLUE, INK, RED

_SPECTRUM_RANGE_DB = 50


def decibels(power: Any) -> np.ndarray:
    """NaN, which is not drawn, where there is no power."""
    power = np.asarray(power, float)
    return 10 * np.log10(np.where(power > 0, power, np.nan))


def relative_decibels(spectrum: Any) -> np.ndarray:
    """Relative to its own peak, since not every method's spectrum is a level."""
    height = np.asarray(spectrum, float)
    return decibels(np.maximum(height / height.max(), 10 ** (-_SPECTRUM_RANGE_DB / 10)))


def draw_spectrum(axes: Axes, grid: Any, spectrum: Any, label: str, colour: str = BLUE) -> None:
    """With the labels of a line array."""
    axes.plot(grid, relative_decibels(spectrum), color=colour, label=label, linewidth=1.3)
    axes.set(xlim=(0, 180), xticks=range(0, 181, 30))
    axes.set(xlabel="Angle from the array's axis (°)", ylabel="Height below the peak (dB)")


def mark_angles(axes: Axes, angles: Any, label: str) -> None:
    for k, angle in enumerate(np.asarray(angles)):
        axes.axvline(angle, color=INK, linestyle=":", linewidth=1, label=None if k else label)


def draw_by_channel(
    axes: Axes, channels: Sequence[int], values: Any, quantity: str, flags: Sequence[Sequence[str]]
) -> None:
    """One point a channel. Those with flags are red, and named."""
    axes.scatter(channels, values, s=18, c=[RED if words else BLUE for words in flags])
    is_few = sum(map(bool, flags)) <= 8
    for channel, value, words in zip(channels, values, flags, strict=True):
        if words and is_few:
            # A channel without a value, such as a silent one, is named at the foot of the panel.
            place = (value, "data") if np.isfinite(value) else (0, "axes fraction")
            axes.annotate(
                f"{channel}: {', '.join(words)}",
                (channel, place[0]),
                xycoords=("data", place[1]),
                xytext=(0, 5),
                textcoords="offset points",
                ha="center",
                color=RED,
                fontsize="small",
            )
    axes.margins(y=0.15)
    axes.set(xlim=(min(channels) - 1, max(channels) + 1), xlabel="Channel", ylabel=quantity)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
