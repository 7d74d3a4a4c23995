"""The picture of `jaxdoa locate`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.tri import Triangulation

from jaxdoa.plots.panels import (
    decibels,
    draw_by_channel,
    draw_spectrum,
    mark_angles,
    relative_decibels,
)
from jaxdoa.plots.style import INK, RED, new_figure
from jaxdoa.recordings import Located
from jaxdoa.recordings.searching import SLOWEST_SHARE

_AZIMUTH_STEP = 6.0


def located_figure(located: Located, method: str, title: str) -> Figure:
    """The spectrum with the sources on it, and each sensor's gain, phase and noise."""
    figure, ((spectrum, gain), (noise, phase)) = new_figure(2, 2)
    found = located.estimate
    label = ", ".join(f"{x:.1f}°" for x in located.angles[:6]) or "no source"
    if found.grid_ranges is not None:
        _draw_map(spectrum, located, method)
    elif found.grid_elevations is None:
        draw_spectrum(spectrum, found.grid, found.spectrum, method)
        mark_angles(spectrum, located.angles, label)
    else:
        _draw_sky(spectrum, located, f"{method}: {label}")
    if not located.array.is_line and found.grid_ranges is None:
        spectrum.set(xlim=(0, 360), xticks=range(0, 361, 60))
        spectrum.set_xlabel("Azimuth, anticlockwise from +x (°)")
    spectrum.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    for axes, values, quantity in (
        (gain, decibels(np.abs(found.gains) ** 2), "Gain of the response (dB)"),
        (phase, np.angle(found.gains, deg=True).round(3), "Phase of the response (°)"),
        (noise, decibels(found.noise), "Noise in the band (dB)"),
    ):
        draw_by_channel(axes, located.channels, values, quantity, located.sensor_flags)
        middle, half = np.mean(axes.get_ylim()), np.ptp(axes.get_ylim()) / 2
        # Differences far below a decibel or a degree should not fill the panel.
        axes.set_ylim(middle - max(half, 1), middle + max(half, 1))
    outcome = "" if len(located.angles) else ": no source was found"
    figure.suptitle(f"{title}, at {located.frequency:.7g} Hz{outcome}", parse_math=False)
    return figure


def _draw_map(axes: Axes, located: Located, method: str) -> None:
    """The spectrum in metres about the array's centre, at its highest over any elevations."""
    found, array = located.estimate, located.array
    sensors = array.places - array.places.mean(axis=0)
    sensors = array.wavelength * (sensors if array.is_line else sensors[:, 0] + 1j * sensors[:, 1])
    angles, rings = np.asarray(found.grid, float), np.asarray(found.grid_ranges, float)
    is_near = np.isfinite(located.ranges)
    reach = 1.4 * max(*located.ranges[is_near], 1.5 * rings.min(), np.abs(sensors).max())
    if found.grid_elevations is not None:
        angles = np.round(angles / _AZIMUTH_STEP) * _AZIMUTH_STEP % 360
    (angles, across), (rings, along) = (np.unique(x, return_inverse=True) for x in (angles, rings))
    levels = np.full((len(rings), len(angles)), np.nan)
    np.fmax.at(levels, (along, across), relative_decibels(found.spectrum))
    turns = np.deg2rad(np.convolve(np.pad(angles, 1, "edge"), [0.5, 0.5], "valid"))
    radii = 1 / np.convolve(np.pad(1 / rings, 1, "edge"), [0.5, 0.5], "valid").clip(0.5 / reach)
    corners = np.outer(radii, np.exp(1j * turns))
    shades = axes.pcolormesh(corners.real, corners.imag, levels, cmap="Blues")
    axes.figure.colorbar(shades, ax=axes, label="Height below the peak (dB)")
    axes.scatter(sensors.real, sensors.imag, s=6, color=INK, clip_on=False)
    places = np.where(is_near, located.ranges, 0.95 * reach) * np.exp(
        1j * np.deg2rad(located.angles)
    )
    for shown, marker, label in ((is_near, "+", method), (~is_near, "x", "distant")):
        if shown.any() or label == method:
            axes.scatter(
                places[shown].real, places[shown].imag, marker=marker, s=90, color=RED, label=label
            )
    axes.set(xlim=(-reach, reach), ylim=(0 if array.is_line else -reach, reach), aspect="equal")
    names = ("Along the axis", "From the axis") if array.is_line else "xy"
    axes.set(xlabel=f"{names[0]} (m)", ylabel=f"{names[1]} (m)")


def _draw_sky(axes: Axes, located: Located, label: str) -> None:
    """The spectrum over azimuth and elevation, or over slowness if the speed was fitted."""
    found = located.estimate
    heights, marks = np.asarray(found.grid_elevations), located.elevations
    axes.set_ylabel("Elevation (°)")
    if found.speed_ratios is not None:
        slowest = SLOWEST_SHARE * located.array.wavelength * located.frequency / 1000
        heights, marks = np.cos(np.deg2rad(heights)) / slowest, 1000 / located.speeds
        axes.set_ylabel("Slowness (s/km)")
    levels = relative_decibels(found.spectrum)
    # A copy on either side closes the seam at 0°.
    azimuths = np.concatenate([np.asarray(found.grid) + turn for turn in (-360, 0, 360)])
    heights = np.tile(heights, 3)
    # Neighbours are those in the picture, whatever the unit of the height.
    triangles = Triangulation(azimuths, 120 * heights / np.ptp(heights)).triangles
    mesh = Triangulation(azimuths, heights, triangles)
    shades = axes.tricontourf(mesh, np.tile(levels, 3), 12, cmap="Blues")
    axes.figure.colorbar(shades, ax=axes, label="Height below the peak (dB)")
    axes.scatter(located.angles, marks, marker="+", s=90, color=RED, label=label, clip_on=False)
