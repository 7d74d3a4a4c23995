"""The picture of `jaxdoa inspect`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from jaxdoa.plots.panels import decibels, draw_by_channel
from jaxdoa.plots.style import new_figure
from jaxdoa.recordings import Health, Recording

_COLOUR_RANGE_DB = 70


def health_figure(health: Health, recording: Recording) -> Figure:
    """Each channel's level and kurtosis, and its power over frequency and over time."""
    figure, ((level, spectra), (kurtosis, history)) = new_figure(2, 2)
    flags = health.flags
    draw_by_channel(level, recording.channels, decibels(health.power), "Level (dB)", flags)
    draw_by_channel(kurtosis, recording.channels, health.kurtosis, "Excess kurtosis", flags)
    span = health.frequencies[0], health.frequencies[-1]
    _draw_rows(spectra, recording, health.density, span, "Frequency (Hz)", "dB in 1 Hz")
    _draw_rows(history, recording, health.power_in_time, (0, recording.duration), "Time (s)", "dB")
    figure.suptitle(recording.name, parse_math=False)
    return figure


def _draw_rows(
    axes: Axes,
    recording: Recording,
    power: np.ndarray,
    span: tuple[float, float],
    along: str,
    unit: str,
) -> None:
    levels = np.ma.masked_invalid(decibels(power))
    lowest = max(levels.min(), levels.max() - _COLOUR_RANGE_DB) if levels.count() else None
    extent = (*span, -0.5, len(power) - 0.5)
    image = axes.imshow(
        levels, aspect="auto", origin="lower", extent=extent, vmin=lowest, interpolation="nearest"
    )
    axes.figure.colorbar(image, label=unit)
    axes.set(xlabel=along, ylabel="Channel")
    axes.grid(visible=False)
    numbers = dict(enumerate(map(str, recording.channels)))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda row, _: numbers.get(row, "")))
