"""Gives each channel of a recording the position of its sensor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxdoa.recordings.geometry import read_geometry
from jaxdoa.recordings.opening import Paths, open_recording
from jaxdoa.recordings.recording import Recording


def open_array(
    paths: Paths, geometry: str | Path, *, channels: Sequence[int] | None = None, **options: Any
) -> tuple[Recording, Float[np.ndarray, "n 3"]]:
    """A recording, and the position in metres of each of its channels.

    With `channels`, only those are used. The geometry then has a row for every channel in the
    files, or for each one chosen. `options` are those of `open_recording`.
    """
    sensors = read_geometry(geometry)
    whole = open_recording(paths, num_channels=len(sensors.positions), **options)
    chosen = whole if channels is None else whole.select(channels)
    if len(sensors.positions) == whole.num_channels and not sensors.names_any(whole):
        return chosen, sensors.positions[list(chosen.channels)]
    return chosen, sensors.positions_for(chosen)
