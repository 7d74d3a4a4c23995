"""What depends on the array and the bins, and not on the data: the search, and its tables."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.grids import MAX_GRID_POINTS, Prepared, Search, prepare_search
from jaxdoa.estimators.detection.isotropic import coherences
from jaxdoa.estimators.wideband.contract import bin_grids

_FEWEST_POINTS = 64


@lru_cache(maxsize=16)
def prepare_band_search(array: SensorArray, search: Search, dtype: Any) -> Prepared:
    """A line's aliases differ from bin to bin, so all of its directions are searched."""
    if not array.is_line or search.ranges is not None:
        return prepare_search(array, search, dtype)
    if isinstance(search.grid, int):
        size = np.clip(2 * array.aperture * search.grid, _FEWEST_POINTS, MAX_GRID_POINTS)
        angles = np.rad2deg(np.arccos(np.linspace(1, -1, int(size) + 1)))
        search = search._replace(grid=tuple(angles.tolist()))
    prepared = prepare_search(array, search, dtype)
    never: Any = np.array(np.inf, prepared.manifold.period.dtype)
    return prepared._replace(manifold=replace(prepared.manifold, period=never))


class Tables(NamedTuple):
    """For each bin: the grid's steering vectors, and the diffuse fields' coherences."""

    grids: Any
    fields: Any


@lru_cache(maxsize=2)
def prepare_tables(
    array: SensorArray, search: Search, dtype: Any, ratios: tuple[float, ...], with_fields: bool
) -> Tables:
    """Kept for the next frame, which costs less to solve than this does to make."""
    manifold = prepare_band_search(array, search, dtype).manifold
    real = manifold.grid.dtype
    places = array.coordinates @ array.axis[:, None] if array.is_line else array.coordinates
    fields = coherences(places, ratios, np).astype(real) if with_fields else None
    with jax.ensure_compile_time_eval():
        return Tables(jax.jit(bin_grids)(manifold, np.array(ratios, real)), jax.device_put(fields))
