"""The picture of `jaxdoa locate`."""

import numpy as np
from matplotlib.figure import Figure

from jaxdoa.plots.panels import decibels, draw_by_channel, draw_spectrum, mark_angles
from jaxdoa.plots.style import new_figure
from jaxdoa.recordings import Located


def located_figure(located: Located, method: str, title: str) -> Figure:
    """The spectrum with the sources on it, and each sensor's gain, phase and noise."""
    figure, ((spectrum, gain), (noise, phase)) = new_figure(2, 2)
    found = located.estimate
    draw_spectrum(spectrum, found.grid, found.spectrum, method)
    mark_angles(spectrum, located.angles, ", ".join(f"{x:.1f}°" for x in located.angles[:6]))
    spectrum.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    for axes, values, quantity in (
        (gain, decibels(np.abs(found.gains) ** 2), "Gain of the response (dB)"),
        (phase, np.angle(found.gains, deg=True), "Phase of the response (°)"),
        (noise, decibels(found.noise), "Noise in the band (dB)"),
    ):
        draw_by_channel(axes, located.channels, values, quantity, located.sensor_flags)
    figure.suptitle(f"{title}, at {located.band.frequency:.7g} Hz", parse_math=False)
    return figure
