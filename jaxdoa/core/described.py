"""Checks what a user says of an array's response, and puts it in the form of `Response`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from jaxdoa.core.angles import spiral, unit_vectors
from jaxdoa.core.errors import InputError
from jaxdoa.core.measured import Coverage, fit_leads

# In radians: small enough that no phase wraps, and large enough for single precision.
_PROBE_STEP = 1e-3
_PROBED_DIRECTIONS = 200
# A response is taken to hold for frequencies within this ratio of its own.
_SAME_FREQUENCY = 1.01
# Responses that correlate by more differ by 37 dB less than their power.
_SAME_RESPONSE = 0.9999


class Elements(NamedTuple):
    """A pattern, or a whole response."""

    function: Partial
    """Of unit vectors and a frequency."""
    includes_phases: bool = False
    coverage: Coverage = Coverage(frequencies=(0.0, np.inf))
    has_positions: bool = True
    """False if the array's positions were fitted to it. They are then in seconds."""
    is_table: bool = False
    is_by_azimuth: bool = False
    """True if its angles are azimuths, even should the sensors lie on a line."""


@dataclass(frozen=True)
class _OfDirection:
    """Equal for the same function, so that JAX compiles for it once."""

    function: Callable[..., Any]

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.function

    def __call__(self, vectors: Any, _: Any) -> Any:
        return self.function(vectors)


def as_partial(function: Any, takes_frequency: bool = False) -> Partial:
    if not callable(function):
        raise InputError(f"Give a function of unit vectors, not a {type(function).__name__}.")
    return Partial(function if takes_frequency else _OfDirection(function))


@jax.jit
def _evaluate(function: Partial, vectors: Any, frequency: Any) -> Any:
    return function(vectors, frequency)


def probed(function: Partial, frequency: float, size: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Directions, each followed by two beside it, and the function's values there."""
    azimuths, elevations = spiral(_PROBED_DIRECTIONS)
    vectors = unit_vectors(azimuths, elevations, np)
    east = np.cross([0, 0, 1], vectors, axis=0)
    east /= np.linalg.norm(east, axis=0)
    beside = (vectors + _PROBE_STEP * way for way in (east, np.cross(vectors, east, axis=0)))
    vectors = np.hstack([vectors, *beside])
    try:
        with jax.ensure_compile_time_eval():
            values = np.asarray(_evaluate(function, vectors, frequency))
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"Write the response with jax.numpy, for unit vectors of shape (3, k): {error}"
        ) from error
    if values.ndim != 2 or values.shape != (size or len(values), vectors.shape[1]):
        raise InputError(
            f"For {vectors.shape[1]} directions the response must have shape "
            f"({size or 'sensors'}, {vectors.shape[1]}), not {values.shape}."
        )
    if not np.isfinite(values).all() or not values.any():
        raise InputError("The response must be finite in every direction, and not always 0.")
    return vectors, values.astype(complex)


def leads_of(function: Partial, frequency: float) -> np.ndarray:
    """The places, over the speed, from which the function's phases would follow."""
    vectors, values = probed(function, frequency, None)
    pairs = np.stack(
        [
            np.tile(np.arange(_PROBED_DIRECTIONS), 2),
            np.arange(_PROBED_DIRECTIONS, 3 * _PROBED_DIRECTIONS),
        ]
    )
    return fit_leads(
        vectors, pairs, np.array([frequency]), values[None], np.zeros((len(values), 3))
    )


def aperture_of_pattern(function: Partial, frequency: float) -> float:
    """That of the line whose response changes as fast, as a rule, as this one does."""
    _, values = probed(function, frequency, None)
    here, *beside = np.split(values / (np.linalg.norm(values, axis=0) + 1e-30), 3, axis=1)
    moves = [np.linalg.norm(x - here * (here.conj() * x).sum(axis=0), axis=0) for x in beside]
    return float(np.sqrt(12) * np.median(np.maximum(*moves)) / (2 * np.pi * _PROBE_STEP))


def differs_across(function: Partial, frequency: float, normal: np.ndarray) -> bool:
    """Whether some direction and its mirror image in a plane have unlike responses."""
    vectors, here = probed(function, frequency, None)
    mirrored = vectors - 2 * np.outer(normal, normal @ vectors)
    with jax.ensure_compile_time_eval():
        there = np.asarray(_evaluate(function, mirrored, frequency))
    sizes = np.linalg.norm(here, axis=0) * np.linalg.norm(there, axis=0)
    return bool((np.abs((here.conj() * there).sum(axis=0)) < _SAME_RESPONSE * sizes).any())


def checked_coupling(coupling: Any, size: int) -> Any:
    is_traced = isinstance(coupling, jax.core.Tracer)
    matrix = coupling if is_traced else numbers(coupling, "coupling", complex)
    if matrix.shape != (size, size):
        raise InputError(f"coupling must have shape ({size}, {size}), not {matrix.shape}.")
    if not is_traced and np.linalg.matrix_rank(matrix) < size:
        raise InputError(
            "coupling is singular. Its diagonal, each sensor's own response, is near 1."
        )
    return matrix


def checked_table(
    angles: Any, responses: Any, elevations: Any, frequencies: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """An azimuth and an elevation for each column, rising frequencies, and the responses."""
    angles, responses = numbers(angles, "angles").ravel(), numbers(responses, "responses", complex)
    hertz = np.ones(1) if frequencies is None else numbers(frequencies, "frequencies").ravel()
    heights = numbers(0 if elevations is None else elevations, "elevations").ravel()
    responses = responses[None] if len(hertz) == 1 and responses.ndim == 2 else responses
    if responses.shape[::2] != (len(hertz), len(angles)) or responses.ndim != 3:
        wanted = "" if frequencies is None else f"{len(hertz)} frequencies, "
        raise InputError(f"responses must have shape ({wanted}sensors, {len(angles)} angles).")
    if len(heights) not in (1, len(angles)) or np.abs(heights).max() > 90:
        raise InputError(f"Give one elevation for each of the {len(angles)} angles, within ±90°.")
    if hertz.min() <= 0 or len(np.unique(hertz)) < len(hertz):
        raise InputError("The table's frequencies must be positive and distinct.")
    if not (is_heard := responses.any(axis=(0, 1))).all():
        raise InputError(
            f"The table has a gap: it is 0 on every sensor at {angles[is_heard.argmin()]:g}°."
        )
    order = np.argsort(hertz)
    return angles, np.broadcast_to(heights, angles.shape), hertz[order], responses[order]


def numbers(given: Any, name: str, kind: type = float) -> np.ndarray:
    try:
        values: np.ndarray = np.asarray(given).astype(kind, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
    if not values.size or not np.isfinite(values).all():
        raise InputError(f"{name} must be finite, with no gaps, but some are missing or NaN.")
    return values


def require_covered(coverage: Coverage, low: float, high: float) -> None:
    """Refuse frequencies at which the response is not known."""
    if coverage.frequencies is None:
        if high > _SAME_FREQUENCY**2 * low:
            raise InputError(
                f"This response is for one frequency, and {low:.7g} to {high:.7g} Hz is a wide "
                "band. Give its frequencies, or narrow the band."
            )
        return
    first, last = coverage.frequencies
    if low < first / _SAME_FREQUENCY or high > last * _SAME_FREQUENCY:
        raise InputError(
            f"The table covers {first:.7g} to {last:.7g} Hz, and not {low:.7g} to {high:.7g} Hz."
        )
    if rough := [x for x in coverage.rough if low / _SAME_FREQUENCY <= x <= high * _SAME_FREQUENCY]:
        raise too_coarse(f" at {rough[0]:.7g} Hz")


def too_coarse(where: str = "") -> InputError:
    return InputError(
        f"The table is too coarse for its aperture{where}: neighbouring directions differ too much "
        "to be interpolated. Measure more of them, or give the sensors' positions."
    )
