"""Noise cut from a recording."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex

from jaxdoa.core.errors import InputError

MAX_RECORDED_SAMPLES = 2**24


class RecordedNoise(NamedTuple):
    """A noise law that cuts a run of snapshots, starting anywhere, from a recording in a loop.

    Sensor n takes channel n, which keeps the correlation in space and in time. If there are too
    few channels they are used again, at another time.
    """

    samples: Complex[Array, "channels length"]

    @classmethod
    def of(cls, recording: Any) -> "RecordedNoise":
        """From complex snapshots of shape (channels, length), scaled to a mean power of 1."""
        samples = np.atleast_2d(recording)
        if samples.dtype.kind != "c" or samples.ndim != 2:
            raise InputError(
                "Recorded noise must be complex snapshots of shape (channels, length), not "
                f"{samples.dtype} of shape {samples.shape}."
            )
        if samples.size > MAX_RECORDED_SAMPLES:
            raise InputError(
                f"The recorded noise has {samples.size} samples, and the limit is "
                f"{MAX_RECORDED_SAMPLES}. Use a part of it."
            )
        if not (np.isfinite(samples).all() and samples.any()):
            raise InputError("Recorded noise must be finite, and not all zero.")
        level = np.sqrt(np.mean(np.abs(samples, dtype=np.float64) ** 2))
        return cls(jnp.asarray(samples / level, jnp.complex64))

    def sample(self, key: Array, shape: tuple[int, int]) -> Complex[Array, "n l"]:
        (channels, length), (sensors, snapshots) = self.samples.shape, shape
        uses = -(-sensors // channels)
        if uses * snapshots > length:
            raise InputError(
                f"The recorded noise has {channels} channels of {length} snapshots. {sensors} "
                f"sensors with {snapshots} snapshots each need a length of {uses * snapshots}."
            )
        use, channel = np.divmod(np.arange(sensors)[:, None], channels)
        starts = jax.random.randint(key, (), 0, length) + use * (length // uses)
        return self.samples[channel, (starts + jnp.arange(snapshots)) % length]
