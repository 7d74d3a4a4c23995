"""Signs of a mistake in the sensors' positions, which a fit would turn into a wrong bearing."""

from collections.abc import Iterable

import numpy as np

from jaxdoa.core.geometry import SensorArray
from jaxdoa.recordings.recording import channels_are

LARGEST_UNIT_IN_METRES = 0.03
"""Read as metres, millimetres, centimetres and inches put every source this near to broadside."""
# In wavelengths. Sensors a tenth of one apart, with centimetres read as metres, are 10 apart.
_SMALLEST_APERTURE, _WIDEST_SPACING = 0.1, 5.0


def about_the_layout(
    array: SensorArray, channels: Iterable[int], is_confirmed: bool = False
) -> list[str]:
    """Warnings. `is_confirmed` if the data have shown that the array is as large as it is said."""
    if array.elements is not None:
        return []
    places, groups = np.unique(array.coordinates.round(6) + 0.0, axis=0, return_inverse=True)
    warnings = [
        f"{channels_are(np.compress(groups == group, list(channels)))} given the same position. "
        "Unless they do share one, the bearings are wrong: check the geometry."
        for group in np.flatnonzero(np.bincount(groups) > 1)
    ]
    check = "Check the speed, the band, and that the positions are in metres"
    if array.aperture < _SMALLEST_APERTURE:
        warnings.append(f"The array is only {array.aperture:.2g} wavelengths long. {check}.")
    elif not is_confirmed and (spacing := _least_spacing(places)) > _WIDEST_SPACING:
        warnings.append(
            f"The nearest sensors are {spacing:.0f} wavelengths apart. {check}: another unit, such "
            "as mm, must be named in the table's heading."
        )
    return warnings


def _least_spacing(places: np.ndarray) -> float:
    return min(np.linalg.norm(places[:n] - places[n], axis=1).min() for n in range(1, len(places)))
