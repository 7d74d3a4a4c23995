"""A response that was measured in some directions, made smooth in all.

Each column of such a table has a phase of its own, and its entries turn quickly with direction.
Both are taken out, and only the rest is interpolated:

    a_n(d, f) = exp(j 2π f τ_n · d) rest_n(d, f),

where τ_n, the sensor's place over the speed of the wave, is fitted to the table.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Complex, Float

from jaxdoa.core.angles import angles_of, unit_vectors
from jaxdoa.core.errors import InputError
from jaxdoa.core.matrices import phasor
from jaxdoa.core.responses import plane_wave_phases

MAX_DIRECTIONS = 16_384
_MAX_ENTRIES = 2**23
# Neighbouring columns that are less alike differ by over 26° rms. A cubic through columns that
# turn by so much is wrong by 0.1% midway, and that error grows as the fourth power.
_LEAST_LIKENESS = 0.9
_SHARE_OF_ROUGH_PAIRS = 0.1
# A step this many times those beside it is a gap. One missing direction makes only 2.
_GAP = 2.5
_NEIGHBOURS, _NEIGHBOURS_OF_A_SPLINE = 6, 30
_FITTING_ROUNDS, _SMOOTHING_ROUNDS = 4, 30


class Coverage(NamedTuple):
    """Where a response is known."""

    azimuths: tuple[float, float] | None = None
    """The first and last, unless they go all round."""
    elevations: tuple[float, float] = (-90.0, 90.0)
    frequencies: tuple[float, float] | None = None
    """In Hz. None if there is only one, which has no name."""
    rough: tuple[float, ...] = ()
    """The frequencies at which the directions are too far apart."""

    def includes(self, azimuths: np.ndarray, elevations: np.ndarray) -> np.ndarray:
        """Whether it is known in each of these directions, in degrees."""
        (first, last), (low, high) = self.azimuths or (0, 360), self.elevations
        return (
            ((azimuths - first) % 360 <= last - first) & (low <= elevations) & (elevations <= high)
        )


class ResponseTable(NamedTuple):
    """What is left, on a regular grid with a margin for the cubics."""

    rest: Complex[Array, "frequencies elevations azimuths n"]
    frequencies: Float[Array, " frequencies"]
    leads: Float[Array, "n 3"]
    """τ."""
    starts: Float[Array, " 2"]
    steps: Float[Array, " 2"]
    """Of the azimuth and the elevation, in degrees."""


def smooth_table(
    azimuths: np.ndarray,
    elevations: np.ndarray,
    frequencies: np.ndarray,
    responses: Complex[np.ndarray, "frequencies n k"],
    leads: Float[np.ndarray, "n 3"],
) -> tuple[Partial, np.ndarray, Coverage]:
    """The function for `Response.elements`, the fitted `leads`, and what the table covers."""
    if len(azimuths) > MAX_DIRECTIONS or responses.size > _MAX_ENTRIES:
        raise InputError(
            f"A table holds {MAX_DIRECTIONS} directions and {_MAX_ENTRIES} values at most."
        )
    vectors = _toward(azimuths, elevations)
    # 0° and 360° are one direction, as are all the azimuths at a pole.
    kept = np.unique(vectors.round(6) + 0, axis=1, return_index=True)[1]
    kept = kept[np.argsort(azimuths[kept], kind="stable")]
    azimuths, elevations, vectors, responses = (
        x[..., kept] for x in (azimuths, elevations, vectors, responses)
    )
    is_level = not np.ptp(elevations)
    if len(kept) < (4 if is_level else _NEIGHBOURS_OF_A_SPLINE):
        raise InputError(f"The table is too coarse: it has only {len(kept)} directions.")
    span = _span(azimuths) if is_level else _span_on_a_sphere(azimuths, elevations, vectors)
    pairs = _neighbouring_pairs(vectors, is_level, span is None)

    # Each octave's phases are unwrapped by the fit to those below it.
    for octave in np.unique(np.floor(np.log2(frequencies))):
        within = frequencies < 2 ** (octave + 1)
        leads = fit_leads(vectors, pairs, frequencies[within], responses[within], leads)
    rest = _aligned(_without(leads, vectors, frequencies, responses), pairs)
    products, sizes = _products(rest, pairs), np.linalg.norm(rest, axis=1)
    is_rough = np.abs(products) < _LEAST_LIKENESS * sizes[:, pairs[0]] * sizes[:, pairs[1]]
    rough = frequencies[is_rough.mean(axis=1) > _SHARE_OF_ROUGH_PAIRS]

    step = np.rad2deg(np.median(np.linalg.norm(np.subtract(*vectors.T[pairs]), axis=1)))
    heights = float(elevations.min()), float(elevations.max())
    around, up = _with_margin(span or (0, 360), step / 2), _with_margin(heights, step / 2)
    if is_level:
        regular = _along_a_circle(azimuths, rest, around, span is None)
    else:
        regular = _over_a_sphere(vectors, rest, around, up)
    starts, steps = np.array([around[1], up[1]]), np.array([around[1] - around[0], up[1] - up[0]])
    table = ResponseTable(regular, frequencies, leads, starts, steps)  # type: ignore[arg-type]
    band = float(frequencies[0]), float(frequencies[-1])
    return Partial(interpolate, table), leads, Coverage(span, heights, band, tuple(rough.tolist()))


def fit_leads(
    vectors: np.ndarray,
    pairs: np.ndarray,
    frequencies: np.ndarray,
    responses: np.ndarray,
    leads: Any,
) -> Float[np.ndarray, "n 3"]:
    """Least squares on the change of phase between neighbours, less what all sensors share."""
    moves = 2 * np.pi * frequencies[:, None, None] * np.subtract(*vectors.T[pairs])
    for _ in range(_FITTING_ROUNDS):
        rest = _without(leads, vectors, frequencies, responses)
        turns = rest[..., pairs[0]] * rest[..., pairs[1]].conj()
        turns *= np.exp(-1j * np.angle(turns.sum(axis=1, keepdims=True)))
        weights = np.abs(turns) / (np.abs(turns).mean(axis=(1, 2), keepdims=True) + 1e-300)
        normal = np.einsum("fnp,fpi,fpj->nij", weights, moves, moves, optimize=True)
        pull = np.einsum("fnp,fpi->ni", weights * np.angle(turns), moves)
        leads = leads + (np.linalg.pinv(normal, 1e-6) @ pull[..., None])[..., 0]
    return leads - leads.mean(axis=0)


def interpolate(table: ResponseTable, vectors: Float[Array, "3 z"], frequency: Array) -> Array:
    """Catmull-Rom cubics in azimuth and elevation, and a straight line in frequency."""
    table, frequency = jax.tree.map(jnp.asarray, (table, frequency))
    bins, rows, columns, _ = table.rest.shape
    azimuths, elevations = angles_of(vectors)
    middle = table.starts[0] + table.steps[0] * (columns - 3) / 2
    azimuths = middle + (azimuths - middle + 180) % 360 - 180
    across, along_azimuth = _taps((azimuths - table.starts[0]) / table.steps[0], columns)
    up, along_elevation = _taps((elevations - table.starts[1]) / table.steps[1], rows)
    place = jnp.interp(frequency, table.frequencies, jnp.arange(bins, dtype=frequency.dtype))
    low = jnp.floor(place).astype(int)

    def at(index: Array) -> Array:
        values = table.rest[index, up[:, None], across]
        return (values * (along_elevation[:, None] * along_azimuth)[..., None]).sum(axis=(0, 1)).T

    rest = at(low)
    if bins > 1:
        rest += (place - low) * (at(jnp.minimum(low + 1, bins - 1)) - rest)
    return rest * phasor(plane_wave_phases(frequency * table.leads, vectors))


def _taps(places: Array, size: int) -> tuple[Array, Array]:
    """The grid points around each place, and their weights. Beyond the ends, the end is held."""
    if size == 1:
        return jnp.zeros((1, len(places)), int), jnp.ones((1, len(places)), places.dtype)
    places = jnp.where(places < 0, 0, jnp.where(places > size - 3, size - 3, places))
    first = jnp.minimum(jnp.floor(places), size - 4)
    t = places - first
    weights = (
        ((2 - t) * t - 1) * t,
        (3 * t - 5) * t**2 + 2,
        ((4 - 3 * t) * t + 1) * t,
        (t - 1) * t**2,
    )
    return first.astype(int) + np.arange(4)[:, None], jnp.stack(weights) / 2


def _toward(azimuths: np.ndarray, elevations: np.ndarray) -> np.ndarray:
    return unit_vectors(np.deg2rad(azimuths), np.deg2rad(elevations), np)


def _span(azimuths: np.ndarray) -> tuple[float, float] | None:
    """Of rising azimuths. None if they go all round."""
    steps = np.diff(azimuths, append=azimuths[0] + 360)
    if steps[-1] <= 0:
        raise InputError("The table's angles go more than once round the circle.")
    is_closed = steps[-1] < _GAP * max(steps[0], steps[-2])
    steps[-1] *= is_closed
    is_gap = steps > _GAP * np.maximum(np.roll(steps, 1), np.roll(steps, -1))
    if is_gap.any():
        first, last = azimuths[is_gap.argmax() :][:2]
        raise InputError(f"The table has a gap from {first:g}° to {last:g}°. Measure it there too.")
    return None if is_closed else (float(azimuths[0]), float(azimuths[-1]))


def _span_on_a_sphere(
    azimuths: np.ndarray, elevations: np.ndarray, vectors: np.ndarray
) -> tuple[float, float] | None:
    """As `_span`. A gap is a direction within the table's limits that is far from its own."""
    from scipy.spatial import KDTree

    tree = KDTree(vectors.T)
    spacing = np.quantile(tree.query(vectors.T, _NEIGHBOURS + 1)[0][:, -1], 0.9)
    is_closed = 360 - np.ptp(azimuths) < _GAP * np.rad2deg(spacing)
    span = None if is_closed else (float(azimuths[0]), float(azimuths[-1]))
    first, last = span or (0, 360)
    around = np.linspace(first, last, 121)
    probes = np.reshape(
        np.meshgrid(around, np.linspace(elevations.min(), elevations.max(), 61)), (2, -1)
    )
    distances = tree.query(_toward(*probes).T)[0]
    if distances.max() > _GAP / 2 * spacing:
        azimuth, elevation = probes[:, distances.argmax()]
        raise InputError(
            f"The table has a gap about azimuth {azimuth:.0f}°, elevation {elevation:.0f}°."
        )
    return span


def _neighbouring_pairs(vectors: np.ndarray, is_level: bool, is_closed: bool) -> np.ndarray:
    from scipy.spatial import KDTree

    each = np.arange(vectors.shape[1])
    if is_level:
        return np.stack([each, np.roll(each, -1)])[:, : None if is_closed else -1]
    nearest = KDTree(vectors.T).query(vectors.T, _NEIGHBOURS + 1)[1][:, 1:]
    # The triangles of the hull join rings that are far apart for their own steps.
    joined = np.vstack([np.c_[each.repeat(_NEIGHBOURS), nearest.ravel()], _hull_edges(vectors)])
    return np.unique(np.sort(joined), axis=0).T


def _hull_edges(vectors: np.ndarray) -> np.ndarray:
    from scipy.spatial import ConvexHull

    edges = ConvexHull(vectors.T).simplices[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    lengths = np.linalg.norm(np.subtract(*vectors.T[edges.T]), axis=1)
    return edges[lengths < _GAP * np.median(lengths)]


def _without(leads: Any, vectors: Any, frequencies: Any, responses: Any) -> np.ndarray:
    return responses * np.exp(-2j * np.pi * frequencies[:, None, None] * (leads @ vectors))


def _products(rest: np.ndarray, pairs: np.ndarray) -> Complex[np.ndarray, "frequencies pairs"]:
    return (rest[..., pairs[0]] * rest[..., pairs[1]].conj()).sum(axis=1)


def _aligned(rest: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """With each column turned into phase with its neighbours, in direction and in frequency."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import breadth_first_order

    def turn(column: np.ndarray, toward: np.ndarray) -> None:
        column *= np.exp(-1j * np.angle((column * toward.conj()).sum(axis=0)))

    links = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (rest.shape[2],) * 2).tocsr()
    order, parents = breadth_first_order(links, 0, directed=False)
    for k in order[1:]:
        turn(rest[0, :, k], rest[0, :, parents[k]])
    for index, columns in enumerate(rest):
        turn(columns, rest[max(index - 1, 0)])
        # Two ways round a loop need not agree. This spreads the difference.
        for _ in range(_SMOOTHING_ROUNDS if index == 0 else 2):
            turn(columns, 2 * columns + columns @ links + columns @ links.T)
    return rest


def _with_margin(ends: tuple[float, float], step: float) -> np.ndarray:
    first, last = ends
    count = max(int(np.ceil((last - first) / step)), 1)
    return first + ((last - first) / count or 1) * np.arange(-1, count + 2)


def _along_a_circle(azimuths: Any, rest: np.ndarray, around: Any, is_closed: bool) -> np.ndarray:
    from scipy.interpolate import CubicSpline

    if is_closed:
        azimuths, rest = np.append(azimuths, azimuths[0] + 360), np.dstack([rest, rest[..., :1]])
    spline = CubicSpline(azimuths, rest, 2, "periodic" if is_closed else "not-a-knot")
    return spline(around).swapaxes(1, 2)[:, None]


def _over_a_sphere(vectors: np.ndarray, rest: np.ndarray, around: Any, up: Any) -> np.ndarray:
    from scipy.interpolate import RBFInterpolator

    wanted = _toward(*np.meshgrid(around, up)).reshape(3, -1)
    nearest = _NEIGHBOURS_OF_A_SPLINE if vectors.shape[1] > 2048 else None
    spline = RBFInterpolator(vectors.T, np.moveaxis(rest, 2, 0), nearest, 1e-12, "cubic")
    return np.moveaxis(spline(wanted.T).reshape(len(up), len(around), *rest.shape[:2]), 2, 0)
