"""Samples from several channels, read a block at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from jaxtyping import Inexact

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.stamps import Stamp

BLOCK_ELEMENTS = 2**21
_FEWEST_SAMPLES = 32


@dataclass(frozen=True)
class Recording:
    """What is known of a recording, and the means to read any stretch of it."""

    name: str
    kind: str
    """The format and the type of its samples, in words."""
    fetch: Callable[[int, int], np.ndarray]
    """Samples `first` up to `last` as they are stored, with shape (channels, samples)."""
    channels: Sequence[int]
    """Each channel's number in the files, which it keeps when others are left out."""
    num_samples: int
    sample_rate: float = np.nan
    is_complex: bool = False
    carrier: float | None = None
    """The frequency in Hz that complex samples were mixed down from."""
    start_time: datetime | None = None
    """Of the first sample, in UTC."""
    labels: tuple[str, ...] = ()
    """The channels' names, if the format has any."""
    is_truncated: bool = False
    warnings: tuple[str, ...] = ()
    geometry_note: str = ""
    """What `open_array` read of the sensors, in one line."""
    stamp: Stamp = Stamp()  # noqa: RUF009
    """What the file says of its place among others, for joining them."""

    @classmethod
    def from_samples(
        cls, samples: Any, sample_rate: float, carrier: float | None = None
    ) -> "Recording":
        """A recording of samples that are in memory, with shape (channels, samples)."""
        held = np.asarray(samples)
        if held.ndim != 2 or held.dtype.kind not in "iufc":
            raise InputError(
                f"Samples must be numbers of shape (channels, samples), not {held.dtype} of shape "
                f"{held.shape}."
            )
        return cls(
            name="The recording",
            kind=str(held.dtype),
            fetch=lambda first, last: held[:, first:last],
            channels=range(len(held)),
            num_samples=held.shape[1],
            sample_rate=checked_positive(sample_rate, "The sample rate"),
            is_complex=held.dtype.kind == "c",
            carrier=carrier,
        )

    @property
    def num_channels(self) -> int:
        return len(self.channels)

    @property
    def duration(self) -> float:
        """In seconds."""
        return self.num_samples / self.sample_rate

    def read(self, first: int = 0, last: int | None = None) -> Inexact[np.ndarray, "n t"]:
        """Samples `first` up to `last`, in the smallest floating type that holds them exactly."""
        first, last, _ = slice(first, last).indices(self.num_samples)
        stored = self.fetch(first, max(first, last))
        return np.ascontiguousarray(stored, np.result_type(stored.dtype, np.float32))

    def blocks(self, size: int | None = None) -> Iterator[Inexact[np.ndarray, "n t"]]:
        """The whole recording, `size` samples at a time. The last block may be shorter."""
        size = size or max(1, BLOCK_ELEMENTS // self.num_channels)
        for first in range(0, self.num_samples, size):
            yield self.read(first, first + size)

    def excerpt(self, start: float = 0.0, duration: float | None = None) -> "Recording":
        """The stretch that begins `start` seconds in, and lasts `duration` or to the end."""
        skipped = round(start * self.sample_rate) if 0 <= start < self.duration else np.inf
        if skipped >= self.num_samples:
            raise InputError(f"{self.name} lasts {self.duration:g} s: it has no start {start:g} s.")
        skipped, warnings = int(skipped), self.warnings
        length = self.num_samples - skipped
        if duration is not None:
            wanted = max(1, round(checked_positive(duration, "The duration") * self.sample_rate))
            if wanted > length:
                left = length / self.sample_rate
                warnings += (f"{self.name} ends {left:g} s after the start, not {duration:g} s.",)
            length = min(length, wanted)
        delay = timedelta(seconds=skipped / self.sample_rate)
        return replace(
            self,
            fetch=lambda first, last: self.fetch(first + skipped, last + skipped),
            num_samples=length,
            start_time=self.start_time and self.start_time + delay,
            warnings=warnings,
        )

    def rows(self, channels: Sequence[int]) -> list[int]:
        """Where each of these channels lies in a block."""
        for channel in channels:
            if channel not in self.channels:
                raise InputError(
                    f"Channel {channel} is not among the {self.num_channels} in use, which lie "
                    f"between {min(self.channels)} and {max(self.channels)}."
                )
        if len(set(channels)) < len(channels):
            raise InputError(f"A channel is listed twice in {list(channels)}.")
        return [self.channels.index(channel) for channel in channels]

    def select(self, channels: Sequence[int]) -> "Recording":
        """Only these channels, in this order."""
        rows = self.rows(channels)
        return replace(
            self,
            fetch=lambda first, last: self.fetch(first, last)[rows],
            channels=tuple(channels),
            labels=self.labels and tuple(self.labels[row] for row in rows),
        )

    def require_channels(self, num_positions: int) -> None:
        """Refuse positions that are not one for each channel."""
        if num_positions != self.num_channels:
            raise InputError(
                f"There are {num_positions} positions, but {self.num_channels} channels. Samples "
                "have shape (channels, samples)."
            )

    def require_a_spectrum(self) -> None:
        """Refuse a recording that is too short to be split into frequencies."""
        if self.num_samples < _FEWEST_SAMPLES:
            raise InputError(
                f"{self.num_samples} samples are too few: at least {_FEWEST_SAMPLES} are needed."
            )

    def baseband(self, band: tuple[float, float]) -> tuple[float, float]:
        """The band's edges as frequencies of the samples, if the samples can hold them."""
        low, high = checked_edges(band)
        if self.is_complex and self.carrier is None:
            raise InputError(
                f"{self.name} holds complex samples, so the wavelength depends on the frequency "
                "that they were mixed down from. Give it with --carrier, or 0 if there was none."
            )
        centre, nyquist = self.carrier or 0.0, self.sample_rate / 2
        if low < centre - nyquist or high > centre + nyquist:
            around = f" either side of the carrier, {centre:.10g} Hz" if self.is_complex else ""
            raise InputError(
                f"The band {low:.10g} to {high:.10g} Hz passes the Nyquist limit, which at this "
                f"sample rate is {nyquist:.10g} Hz{around}."
            )
        return low - centre, high - centre


def channels_are(channels: Iterable[int]) -> str:
    """The start of a sentence about one or more."""
    *others, last = map(str, channels)
    return f"Channels {', '.join(others)} and {last} are" if others else f"Channel {last} is"


def checked_edges(band: tuple[float, float]) -> tuple[float, float]:
    """The band, if it is one at any sample rate."""
    low, high = band
    if not 0 <= low < high < np.inf:
        raise InputError(f"The band must be two rising frequencies, not {low:g} and {high:g}.")
    return low, high


def checked_positive(value: Any, name: str) -> float:
    """`value` as a finite number above zero. `name` is for the error."""
    if not isinstance(value, int | float | np.integer | np.floating) or not 0 < value < np.inf:
        raise InputError(f"{name} must be a positive number, not {value}.")
    return float(value)
