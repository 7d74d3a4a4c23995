"""Builds the manifold for an array and a search: its chart, its grid and its tables."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdoa.core.ambiguity import Symmetry, grating_lobes, normal_to
from jaxdoa.core.angles import spiral, unit_vectors
from jaxdoa.core.charts import Chart, Circle, Line, NearField, Plane, Sphere
from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.manifold import Manifold
from jaxdoa.core.matrices import pack

MAX_GRID_POINTS = 65536
_MAX_STEERING_ELEMENTS = 2**25
_FEWEST_POINTS = 48
_LARGEST_TABLE = 2**22
# Below this many sensors, multiplying by the whole table is faster than merging its equal rows.
_FEWEST_SENSORS_TO_MERGE = 18
# With two coordinates a grid is this much coarser along each, and Newton's method does the rest.
_COARSENING = 3
_WIDEST_STEP = 0.1


class Search(NamedTuple):
    """Where sources are sought. See `estimate` for each field."""

    grid: int | tuple[float, ...] = 8
    elevation: bool | float = False
    sector: tuple[float, float] | None = None
    slowness: bool = False
    ranges: tuple[float, float] | None = None


class _Layout(NamedTuple):
    chart: type[Chart]
    places: np.ndarray
    frame: Any
    grid: np.ndarray
    vectors: np.ndarray
    """Of the grid, as `Manifold.vectors` gives them."""
    period: float = np.inf
    wraps: bool = False
    neighbours: np.ndarray | None = None
    own_numbers: dict[str, Any] | None = None
    """The fields that only this chart has."""
    far_chart: type[Chart] | None = None


class Prepared(NamedTuple):
    """A manifold, and its grid's angles and elevations in degrees, and its ranges."""

    manifold: Manifold
    angles: jax.Array
    elevations: jax.Array | None
    ranges: jax.Array | None


@lru_cache(maxsize=16)
def prepare_search(array: SensorArray, search: Search, dtype: Any) -> Prepared:
    """Kept for the next call, which with one small trial costs less than this does."""
    layout, real = _lay_out(array, search), np.finfo(dtype).dtype
    centre = layout.places.mean(axis=0)
    offsets = layout.places - centre
    columns, vectors = offsets.reshape(len(array), -1), np.atleast_2d(layout.vectors)
    is_ideal = array.is_ideal and search.ranges is None
    table, lag_of_pair = _lag_table(columns, vectors) if is_ideal else (None, None)
    response = array.response
    if response is not None and layout.places.shape[1:] == (2,):
        response = replace(response, frame=layout.frame)
    beamwidth = 1 / array.aperture if array.is_line else min(1 / array.aperture, 1.5)
    numbers = {
        "offsets": offsets,
        "centre": centre * (response is None or not response.includes_phases),
        "frame": layout.frame,
        "beamwidth": beamwidth,
        "period": layout.period,
        "sector": search.sector,
        "grid": layout.grid,
        "table": table,
        "table_transposed": None if table is None else table.T,
    }
    numbers |= layout.own_numbers or {}
    fields: Any = {k: x if x is None else np.array(x, real, order="C") for k, x in numbers.items()}
    fields |= {"far_chart": layout.far_chart} if layout.far_chart else {}
    manifold = layout.chart(
        **fields,
        grid_steering=np.exp(2j * np.pi * columns @ vectors).astype(dtype),
        response=jax.tree.map(lambda x: _in_precision(x, dtype), response),
        neighbours=layout.neighbours,  # type: ignore[arg-type]
        lag_of_pair=lag_of_pair,
        order=np.argsort(offsets).astype(np.int32) if array.is_line else None,  # type: ignore[arg-type]
        wraps=layout.wraps,
        is_uniform=is_ideal and array.is_uniform,
        is_symmetric=is_ideal and array.is_symmetric,
        symmetry=jax.tree.map(lambda x: np.array(x, real), _symmetry(array, search)),
    )
    with jax.ensure_compile_time_eval():
        manifold = jax.device_put(manifold)
        manifold = manifold if is_ideal else _with_its_own_steering(manifold)
        angles, elevations = _grid_in_degrees(manifold)
        ranges = None if search.ranges is None else manifold.unit_range / manifold.grid[-1]  # type: ignore[attr-defined]
    return Prepared(manifold, angles, elevations if manifold.has_elevation else None, ranges)


def _in_precision(values: Any, dtype: Any) -> np.ndarray:
    return np.asarray(values, dtype if np.iscomplexobj(values) else np.finfo(dtype).dtype)


@jax.jit
def _with_its_own_steering(manifold: Manifold) -> Manifold:
    """No two pairs of sensors then share a row of the table."""
    a = manifold.steering(manifold.grid)
    if len(a) * a.size > _LARGEST_TABLE:
        return replace(manifold, grid_steering=a)
    table = pack(a[:, None] * a.conj()).reshape(-1, manifold.num_points)
    return replace(manifold, grid_steering=a, table=table, table_transposed=table.T)


@jax.jit
def _grid_in_degrees(manifold: Manifold) -> tuple[jax.Array, jax.Array]:
    return manifold.to_degrees(manifold.grid)


def grid_vectors(array: SensorArray) -> np.ndarray:
    """Of shape (points, 3): what the array senses of each direction in a search over all."""
    layout = _lay_out(array, Search(elevation=True))
    axes = {Line: array.sensed_axes, Plane: layout.frame, Sphere: np.eye(3)}[layout.chart]
    vectors = np.atleast_2d(layout.vectors)
    return vectors.T @ axes[: len(vectors)]


def _lay_out(array: SensorArray, search: Search) -> _Layout:
    if search.ranges is not None:
        return _near_field(array, search, *search.ranges)
    if array.is_line:
        return _line(array, search)
    if search.elevation is not True and not search.slowness:
        return _circle(array, search)
    assert isinstance(search.grid, int)
    step = min(_COARSENING / (search.grid * array.aperture), _WIDEST_STEP)
    if not search.slowness and (len(array.sensed_axes) != 2 or array.is_table):
        return _sphere(array, step)
    centred = array.coordinates - array.coordinates.mean(axis=0)
    frame = np.linalg.svd(centred * [1, 1, not search.slowness], full_matrices=False)[2]
    frame[2] *= np.sign(next(x for x in frame[2, [2, 0, 1]] if abs(x) > 1e-3))
    return _plane(array, frame, step)


def _line(array: SensorArray, search: Search, repeats: bool = True) -> _Layout:
    """A curved wave never `repeats` with its direction."""
    period = 1 / array.pitch if repeats and array.pitch and array.pitch > 0.5 - 1e-9 else np.inf
    if not isinstance(search.grid, int):
        cosines = np.cos(np.deg2rad(search.grid))
        _checked_size(len(cosines), array)
        return _Layout(Line, array.offsets, cosines[[0, -1]].mean(), cosines, cosines, period)
    reach, wraps = min(1.0, period / 2), bool(np.isfinite(period))
    wanted = np.cos(np.deg2rad(search.sector or (0, 180))).mean()
    middle = np.clip(wanted, reach - 1, 1 - reach)
    size = _checked_size(2 * reach * array.aperture * search.grid, array)
    cosines = middle + np.linspace(reach, -reach, size + (not wraps), endpoint=not wraps)
    return _Layout(Line, array.offsets, middle, cosines, cosines, period, wraps)


def _circle(array: SensorArray, search: Search) -> _Layout:
    if wraps := isinstance(search.grid, int):
        size = _checked_size(max(2 * np.pi * array.aperture * search.grid, 72), array)  # type: ignore[operator]
        wraps, (first, last) = not array.coverage.azimuths, array.coverage.azimuths or (0, 360)
        azimuths = np.linspace(np.deg2rad(first), np.deg2rad(last), size, endpoint=not wraps)
    else:
        azimuths = np.deg2rad(search.grid)
        _checked_size(len(azimuths), array)
    elevation = np.deg2rad(float(search.elevation))
    vectors = unit_vectors(azimuths, elevation, np)
    return _Layout(Circle, array.coordinates, elevation, azimuths, vectors, 2 * np.pi, wraps)


def _plane(array: SensorArray, frame: np.ndarray, step: float) -> _Layout:
    _checked_size(np.pi / step**2, array)
    half = int(np.ceil(1 / step))
    points = (np.indices((2 * half + 1,) * 2).reshape(2, -1) - half) / half
    points = points[:, np.hypot(*points) <= 1 + 1e-9]
    places = array.coordinates @ frame[:2].T
    return _Layout(Plane, places, frame, points, points, neighbours=_neighbours(points, step))


def _sphere(array: SensorArray, step: float) -> _Layout:
    points = spiral(_checked_size(4 * np.pi / step**2, array))
    points = points[:, array.coverage.includes(*np.rad2deg(points))]
    vectors = unit_vectors(points[0], points[1], np)
    neighbours = _neighbours(vectors, step)
    return _Layout(Sphere, array.coordinates, 0.0, points, vectors, 2 * np.pi, False, neighbours)


def _near_field(array: SensorArray, search: Search, nearest: float, furthest: float) -> _Layout:
    """The directions' grid, at each of some evenly spaced inverse ranges.

    On a line of length A, the rms phase that a change of A / 8r makes is that of an equal change in
    the cosine. So that is the coordinate, and it has the directions' step and beamwidth.
    """
    assert isinstance(search.grid, int)
    far_search = search._replace(
        ranges=None, grid=max(search.grid // 2, 2) if search.elevation is not True else search.grid
    )
    far = _line(array, far_search, repeats=False) if array.is_line else _lay_out(array, far_search)
    size, unit = far.grid.shape[-1], array.aperture * array.wavelength / 8
    each, beside = np.arange(size), far.neighbours
    if beside is None:
        beside = each + np.array([[-1], [1]])
        beside = beside % size if far.wraps else beside.clip(0, size - 1)
    gaps = np.linalg.norm(np.atleast_2d(far.vectors)[:, beside[0]] - far.vectors, axis=0)
    count = max(int(np.ceil((unit / nearest - unit / furthest) / np.median(gaps))) + 1, 2)
    _checked_size(size * count, array)
    nearness = np.linspace(unit / furthest, unit / nearest, count)
    rings = (np.arange(count) + np.array([[-1], [0], [1]])).clip(0, count - 1)
    # Each point's neighbours are those of its direction, on its own ring and on those beside it.
    neighbours = size * rings[:, None, :, None] + np.vstack([each, beside])[:, None]
    neighbours = np.sort(neighbours.reshape(-1, size * count), axis=0)
    itself = np.arange(size * count)
    neighbours[1:] = np.where(neighbours[1:] == neighbours[:-1], itself, neighbours[1:])
    return far._replace(
        chart=NearField,
        grid=np.vstack([np.tile(far.grid, count), nearness.repeat(size)]),
        vectors=np.tile(far.vectors, count),
        neighbours=neighbours.astype(np.int32),
        own_numbers={"unit_range": unit, "wavelength": array.wavelength, "most": nearness[-1]},
        far_chart=far.chart,
    )


def _symmetry(array: SensorArray, search: Search) -> Symmetry | float | None:
    """None where no direction is ambiguous, so that no estimate pays for asking."""
    if array.elements is not None:
        return None
    axes = np.eye(3)[:2] if search.slowness else array.sensed_axes
    lobes = grating_lobes(array.coordinates @ axes.T)
    if array.is_line:
        return np.abs(lobes).min(initial=1e6)
    is_flat, is_searched = len(axes) == 2, search.elevation is True
    has_mirror = is_flat and not search.slowness and (is_searched or not array.is_level)
    shifts = np.vstack([np.zeros((int(has_mirror), 3)), lobes @ axes])
    return Symmetry(shifts, normal_to(axes)) if len(shifts) else None


def _neighbours(points: np.ndarray, step: float) -> np.ndarray:
    from scipy.spatial import KDTree

    size = points.shape[1]
    nearest = KDTree(points.T).query(points.T, range(2, 10), distance_upper_bound=1.6 * step)[1].T
    return np.where(nearest < size, nearest, np.arange(size)).astype(np.int32)


def _checked_size(points: float, array: SensorArray) -> int:
    if points > MAX_GRID_POINTS:
        raise InputError(
            f"The grid would need {points:.0f} points, and the limit is {MAX_GRID_POINTS}. The "
            f"aperture is {array.aperture:.4g} wavelengths: are positions and wavelength in the "
            "same unit?"
        )
    if points * len(array) > _MAX_STEERING_ELEMENTS:
        raise InputError(
            f"The grid would need {points:.0f} points, and with {len(array)} sensors the limit is "
            f"{_MAX_STEERING_ELEMENTS // len(array)}. Use fewer sensors, or a coarser grid."
        )
    return max(_FEWEST_POINTS, int(np.ceil(points - 1e-6)))


def _lag_table(offsets: np.ndarray, vectors: np.ndarray) -> tuple[Any, Any]:
    size, points = len(offsets), vectors.shape[1]
    if (2 * size - 1) * points > _LARGEST_TABLE:
        return None, None
    lags, lag_of_pair = (offsets[:, None] - offsets).reshape(size * size, -1), None
    if size >= _FEWEST_SENSORS_TO_MERGE:
        _, first, rows = np.unique(
            lags.round(9) + 0, axis=0, return_index=True, return_inverse=True
        )
        if 2 * len(first) < len(lags):
            lags, lag_of_pair = lags[first], rows.reshape(size, size).astype(np.int32)
    if len(lags) * points > _LARGEST_TABLE:
        return None, None
    phases = 2 * np.pi * lags @ vectors
    return np.cos(phases) + np.sin(phases), lag_of_pair
