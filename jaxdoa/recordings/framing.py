"""Cuts a stream of samples into frames, and each frame into bins."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray
from jaxdoa.recordings.clipping import count_clipped
from jaxdoa.recordings.recording import Recording, checked_edges, checked_positive
from jaxdoa.recordings.spectra import crossing_time
from jaxdoa.recordings.wideband import Wideband, wideband

_MAX_FRAME_ELEMENTS = 2**24
_SNAPSHOTS_WANTED = 200
# Of the array by a wave. The transforms, of which a frame holds four, then last for four.
_FEWEST_CROSSINGS = 10
# How far the reading may run ahead, in snapshots' values and in frames.
_ELEMENTS_AHEAD, _MOST_FRAMES_AHEAD = 2**22, 64


class Heard(NamedTuple):
    """One frame's snapshots. They are zeros unless it `is_finite`."""

    wide: Wideband
    is_finite: bool
    clipped: bool


class Framer:
    """Keeps the `live` ones of `num_channels`, and gives `settings` to `wideband`."""

    def __init__(
        self,
        length: int,
        rate: float,
        carrier: float | None,
        num_channels: int,
        live: Int[np.ndarray, " n"],
        **settings: Any,
    ) -> None:
        self._length, self._rate, self._carrier = length, rate, carrier
        self._num_channels, self._live, self._settings = num_channels, live, settings
        self._pending: list[np.ndarray] = []

    def feed(self, block: Any) -> Iterator[Heard]:
        """The frames that these samples, of shape (channels, samples), complete."""
        recording = Recording.from_samples(block, self._rate)
        recording.require_channels(self._num_channels)
        samples = recording.read()
        while samples.size:
            wanted = self._length - sum(part.shape[1] for part in self._pending)
            # A copy, because a sound card writes its next block into the same memory.
            self._pending.append(samples[:, :wanted][self._live])
            samples = samples[:, wanted:]
            if self._pending[-1].shape[1] == wanted:
                parts, self._pending = self._pending, []
                yield self._hear(np.hstack(parts) if parts[1:] else parts[0])

    def read_ahead(self, recording: Recording) -> Iterator[Heard]:
        """The recording's frames, made in another thread while the caller works on earlier ones."""

        def read(first: int) -> list[Heard]:
            return list(self.feed(recording.read(first, first + self._length)))

        low, high = self._settings["band"]
        elements = len(self._live) * (high - low) * self._length / self._rate
        most = np.clip(_ELEMENTS_AHEAD // elements, 1, _MOST_FRAMES_AHEAD)
        reader, ahead = ThreadPoolExecutor(1), deque[Future[list[Heard]]]()
        try:
            for first in range(0, recording.num_samples, self._length):
                ahead.append(reader.submit(read, first))
                if len(ahead) > most:
                    yield from ahead.popleft().result()
            while ahead:
                yield from ahead.popleft().result()
        finally:
            reader.shutdown(cancel_futures=True)

    def _hear(self, samples: np.ndarray) -> Heard:
        is_finite = bool(np.isfinite(samples).all())
        usable = samples if is_finite else np.zeros_like(samples)
        wide = wideband(Recording.from_samples(usable, self._rate, self._carrier), **self._settings)
        return Heard(wide, is_finite, bool(count_clipped(samples).any()))


def frame_samples(
    frame: float | None, band: Any, rate: float, array: SensorArray, speed: float
) -> int:
    """How many samples a frame of so many seconds, or of the default length, holds."""
    longest = _MAX_FRAME_ELEMENTS // len(array)
    low, high = checked_edges(band)
    if frame is None:
        crossings = _FEWEST_CROSSINGS * crossing_time(array, band, speed)
        seconds = max(1, round(_SNAPSHOTS_WANTED / (high - low)), round(crossings))
        return min(round(seconds * rate), longest)
    if checked_positive(frame, "The frame") * rate > longest + 0.5:
        raise InputError(f"A frame of these samples can last {longest / rate:.4g} s at most.")
    return max(1, round(frame * rate))
