"""Where an array's sensors are, and the beam that they form."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxdoa.bounds.checks import checked_angles, checked_elevations
from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray
from jaxdoa.plots.style import BLUE, INK, RED, new_figure

_LOWEST_DB = -30
_MOST_SENSORS_NUMBERED = 32
_POINTS_PER_BEAMWIDTH = 8
_FEWEST_POINTS, _MOST_POINTS = 361, 16384
_MOST_MAP_POINTS = 1024
_BLOCK_ELEMENTS = 2**20


def plot_array(array: SensorArray, angle: float = 90, elevation: float | None = None) -> Figure:
    """The sensors, and the power of a beam steered to `angle` and `elevation` from elsewhere.

    A line has one pattern. Any other array has one round the azimuths, and a map of all directions.
    """
    if not isinstance(array, SensorArray) or array.is_traced:
        raise InputError("The array must be a jaxdoa.SensorArray with fixed positions.")
    angles, up = (
        checked_angles(angle, array.is_line),
        checked_elevations(elevation, 1, array.is_line),
    )
    if angles.size != 1 or np.size(up) != 1:
        raise InputError("A beam is steered to one angle and one elevation.")
    span = 180 if array.is_line else 360
    angle, up = angles.item() % 360, 0.0 if up is None else up.item()
    points = np.deg2rad(span) * array.aperture * _POINTS_PER_BEAMWIDTH
    around = np.linspace(0, span, int(np.clip(points, _FEWEST_POINTS, _MOST_POINTS)))

    has_sky = not array.is_line and np.ptp(array.coverage.elevations) > 0
    figure, (layout, cut, *sky) = new_figure(1, 3 if has_sky else 2)
    _draw_sensors(layout, array)
    cut.plot(around, _beam_db(array, angle, up, around, np.array([up]))[0], color=BLUE, lw=1.2)
    cut.set(xlim=(0, span), xticks=np.linspace(0, span, 7), ylim=(_LOWEST_DB, 1), ylabel="dB")
    title = f"Beam steered to {angle:g}°" + ("" if array.is_line else f", at elevation {up:g}°")
    cut.set(title=title, xlabel=array.convention.split(", 0 to")[0].capitalize())
    for panel in sky:
        _draw_sky(panel, array, angle, up, min(len(around), _MOST_MAP_POINTS))
    return figure


def _draw_sensors(panel: Any, array: SensorArray) -> None:
    x, y, z = (array.coordinates * array.wavelength).T
    unit = f" (wavelength {array.wavelength:.4g})"
    if array.is_line:
        x, y = array.offsets * array.wavelength, np.zeros(len(array))
        panel.set(xlabel=f"Distance along the axis{unit}", yticks=[])
    else:
        panel.set(xlabel=f"x{unit}", ylabel="y")
        panel.set_aspect("equal", adjustable="datalim")
    if array.is_line or array.is_level:
        panel.scatter(x, y, s=16, color=BLUE)
    else:
        panel.figure.colorbar(panel.scatter(x, y, s=16, c=z), label="z")
    if len(array) <= _MOST_SENSORS_NUMBERED:
        for channel, place in enumerate(zip(x, y, strict=True)):
            panel.annotate(channel, place, (3, 4), textcoords="offset points", size=7, color=INK)
    panel.margins(0.08)
    panel.set_title(f"{len(array)} sensors, {array.aperture:.3g} wavelengths across")


def _draw_sky(panel: Any, array: SensorArray, angle: float, elevation: float, points: int) -> None:
    # A level array's pattern below is the mirror image of that above.
    lowest = 0 if array.is_level and elevation >= 0 else -90
    around, up = np.linspace(0, 360, points), np.linspace(lowest, 90, points * (90 - lowest) // 360)
    levels = _beam_db(array, angle, elevation, around, up)
    place = {"origin": "lower", "extent": (0, 360, lowest, 90), "aspect": "auto"}
    panel.figure.colorbar(panel.imshow(levels, vmin=_LOWEST_DB, vmax=0, **place), label="dB")
    panel.plot(angle, elevation, "+", color=RED, clip_on=False)
    panel.set(title="The beam in every direction", xticks=range(0, 361, 60))
    panel.set(xlabel="Degrees of azimuth", ylabel="Degrees of elevation")
    panel.grid(False)


def _beam_db(
    array: SensorArray, angle: float, elevation: float, around: np.ndarray, up: np.ndarray
) -> np.ndarray:
    """A row for each elevation of `up`, and a column for each angle of `around`."""
    weights = np.asarray(array.steering(angle, elevation))[:, 0].conj()
    weights /= np.vdot(weights, weights).real or 1
    directions = np.reshape(np.meshgrid(around, up), (2, -1))
    blocks = np.array_split(directions, -(-directions.size * len(array) // _BLOCK_ELEMENTS), axis=1)
    beam = np.concatenate([weights @ np.asarray(array.steering(*block)) for block in blocks])
    levels = 20 * np.log10(np.maximum(np.abs(beam), 1e-3)).reshape(len(up), -1)
    return np.where(array.coverage.includes(around, up[:, None]), levels, np.nan)
