"""What `locate`, `track` and `calibrate` ask of an estimator, and how they read its answer.

A speed is fitted by searching elevation at the slowest speed allowed: a faster wave crosses a
level array as a slow one from above would.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.result import Estimate, Status
from jaxdoa.estimators import wideband
from jaxdoa.estimators.table import METHODS
from jaxdoa.recordings.directions import cosines

# A fitted speed is sought from this share of the given one upward.
SLOWEST_SHARE = 0.5
_LARGEST_SIZE = 1e12
_POWERS = ("powers", "noise", "bin_powers")


def search_options(
    array: SensorArray, elevation: float | None, fit_speed: bool = False
) -> dict[str, Any]:
    """An elevation that is not given is searched, unless the array is a line or speed is fitted."""
    low, high = array.coverage.elevations
    elevation = low if elevation is None and low == high and not array.is_line else elevation
    is_searched = not (array.is_line or fit_speed)
    return {"elevation": is_searched if elevation is None else elevation, "slowness": fit_speed}


def apparent_speeds(slowest: float, elevations: np.ndarray) -> np.ndarray:
    """Those that elevations, searched at the slowest speed, stand for."""
    return slowest / cosines(elevations)


def solved(estimated: Estimate) -> Estimate:
    """On the host. A failure raises its advice."""
    found = jax.device_get(estimated)
    if found.status >= Status.FAILED:
        raise InputError(Status(int(found.status)).advice)
    return found


def estimate_at_any_size(
    solve: Callable[..., Estimate], snapshots: np.ndarray, *given: Any, method: str, **options: Any
) -> Any:
    """`solve` on the host, for samples whose powers single precision may not hold."""
    size = float(np.abs(snapshots).max())
    if not size or 1 / _LARGEST_SIZE < size < _LARGEST_SIZE:
        return jax.device_get(solve(snapshots, *given, method=method, **options))
    scaled = (snapshots.astype(complex) / size).astype(snapshots.dtype)
    found = jax.device_get(solve(scaled, *given, method=method, **options))
    is_power = (METHODS if snapshots.ndim == 2 else wideband.METHODS)[method].spectrum_is_power
    powers = {name: getattr(found, name) for name in _POWERS + ("spectrum",) * is_power}
    return found._replace(
        **{k: x.astype(float) * size**2 for k, x in powers.items() if x is not None}
    )


def rejected_share(blanked: float, found: Estimate) -> float:
    """Of the samples: those `blanked` as impulses, and of the rest those the method rejected."""
    later = 0.0 if found.rejected is None else float(np.nan_to_num(found.rejected))
    return blanked + (1 - blanked) * later
