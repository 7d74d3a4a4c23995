"""What the bound does not see: directions far from a source that fit the data almost as well."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxdoa.core.matrices import squared
from jaxdoa.core.responses import steering

# At this many points a beamwidth, no lobe's peak is missed by more than about 0.02 dB.
_POINTS_PER_BEAMWIDTH = 24
_FEWEST_POINTS = 64
_NO_SIDELOBE = 1e-10
# Mistaking a sidelobe for the source costs about this many degrees, and may add this share to the
# mean squared error.
_OUTLIER_DEGREES = 60.0
_OUTLIER_SHARE = 0.1


def shifts_in_sight(angles: np.ndarray, aperture: float) -> Float[np.ndarray, " s"]:
    """Differences of cosine, from 0 to the largest between one of `angles` and any direction."""
    reach = 1 + np.abs(np.cos(np.deg2rad(angles))).max()
    return np.linspace(0, reach, max(_FEWEST_POINTS, int(reach * aperture * _POINTS_PER_BEAMWIDTH)))


def beam_pattern(offsets: ArrayLike, shifts: ArrayLike) -> Float[Array, " s"]:
    """A beam's power at each difference of cosine from where it points, 1 at its peak."""
    return squared(steering(jnp.asarray(offsets), jnp.asarray(shifts)).mean(axis=0))


def sidelobes(pattern: Float[Array, " s"]) -> Float[Array, " s"]:
    """The pattern with its main lobe, up to the first dip, set to 0."""
    has_risen = lax.cummax((jnp.diff(pattern, prepend=jnp.inf) > 0).astype(jnp.int32))
    return pattern * has_risen


@jax.jit
def highest_sidelobe(offsets: Float[Array, " n"], shifts: Float[Array, " s"]) -> Float[Array, ""]:
    """Its power over the peak's."""
    return sidelobes(beam_pattern(offsets, shifts)).max(initial=_NO_SIDELOBE)


def safe_sidelobe(array_snr: float, num_snapshots: int, aperture: float, std: float) -> float:
    """The highest sidelobe at which noise makes too few outliers to spoil an error of `std`.

    A Gaussian source of signal-to-noise ratio S over the whole array is taken for a sidelobe of
    power b with a probability below (1 + (1 − b) S² / (4 + 4 S))⁻ᴸ, by Chernoff's bound. There
    are about two lobes for each wavelength of aperture. Negative if no sidelobe is safe.
    """
    probability = _OUTLIER_SHARE * (std / _OUTLIER_DEGREES) ** 2 / (2 * aperture)
    needed = np.expm1(-np.log(probability) / num_snapshots)
    return float(1 - needed * (4 + 4 * array_snr) / array_snr**2)
