"""Follows sources through a recording or a live stream, a frame at a time."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.result import Estimate, Status
from jaxdoa.estimators.wideband import estimate_wideband
from jaxdoa.recordings.calibration import Calibration
from jaxdoa.recordings.clipping import Extremes
from jaxdoa.recordings.detection import are_detected, likeness, only_the_detected
from jaxdoa.recordings.directions import beamwidth, vectors_of
from jaxdoa.recordings.learning import Learner
from jaxdoa.recordings.linking import Linker
from jaxdoa.recordings.recording import Recording, checked_positive
from jaxdoa.recordings.wideband import Wideband, wideband

_CALIBRATING_METHODS = ("selfcal", "robust")
_MAX_FRAME_ELEMENTS = 2**24
_SNAPSHOTS_WANTED = 200
_SOURCES_BY_DEFAULT = 3
_GAP_IN_FRAMES = 10
_AZIMUTHS_IN_A_SPECTRUM = 120


class Frame(NamedTuple):
    """One row of a bearing-time record. Detections come first, strongest first, and then NaN."""

    time: float
    """Of the frame's middle, in seconds after the first sample."""
    start_time: datetime | None
    angles: Float[np.ndarray, " z"]
    """In degrees, in the array's convention."""
    elevations: Float[np.ndarray, " z"]
    std: Float[np.ndarray, " z"]
    powers: Float[np.ndarray, " z"]
    tracks: Int[np.ndarray, " z"]
    """Each detection's track, from 0, and then -1."""
    spectrum: Float[np.ndarray, " k"]
    """Where elevation is searched, the highest at each azimuth."""
    grid: Float[np.ndarray, " k"]
    clipped: bool
    rejected: float
    """The share of the samples that were taken out as impulses."""
    status: int

    @property
    def utc(self) -> datetime | None:
        return self.start_time and self.start_time + timedelta(seconds=self.time)


class Tracker:
    """Turns blocks of any length into frames. How the samples are cut up changes nothing.

    Args:
        positions: One row a channel, in metres.
        sample_rate: In Hz.
        speed: Of the waves, in metres a second.
        band: The lowest and highest frequency in Hz. For complex samples, the carrier is included.
        frame: Seconds in a frame. By default 200 over the bandwidth, and at least 1.
        num_sources: The most sources in a frame. By default 3, or half the sensors if fewer.
        method: One of `estimate_wideband`'s.
        calibration: Responses to divide out. Without them, selfcal and robust learn their own.
        elevation: Of the sources, in degrees, if known. Otherwise it is searched, except on a line.
        max_gap: Seconds for which a silent source keeps its track. By default ten frames.
        false_alarm_rate: The chance of a detection in a frame of noise.
        suppress_impulses: Take out short impulses, unless they keep coming from one direction.
        carrier: The frequency in Hz that complex samples were mixed down from.
        start_time: Of the first sample, with its time zone.
        channels: Each channel's number, as the calibration counts them.
        options: For `estimate_wideband`, such as `sector`.
    """

    def __init__(
        self,
        positions: Any,
        sample_rate: float,
        *,
        speed: float,
        band: tuple[float, float],
        frame: float | None = None,
        num_sources: int | None = None,
        method: str = "selfcal",
        calibration: Calibration | None = None,
        elevation: float | None = None,
        max_gap: float | None = None,
        false_alarm_rate: float = 0.01,
        suppress_impulses: bool = True,
        carrier: float | None = None,
        start_time: datetime | None = None,
        channels: Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        sensors, self.warnings = SensorArray(positions), []
        self._channels = range(len(sensors)) if channels is None else channels
        self._speed = checked_positive(speed, "The speed")
        self._rate = checked_positive(sample_rate, "The sample rate")
        self._band, self._carrier, self._suppress = band, carrier, suppress_impulses
        if start_time is not None and not getattr(start_time, "tzinfo", None):
            raise InputError(f"The start time must be a datetime with a zone, not {start_time!r}.")
        self._start_time = start_time and start_time.astimezone(UTC)
        self.frame_samples = frame_samples(frame, band, self._rate, len(sensors))
        self._live, self._learner = np.arange(len(sensors)), None
        if calibration:
            calibration = calibration if channels is None else calibration.select(channels)
            self.warnings = calibration.check(positions, band)
            self._live = np.flatnonzero(calibration.gains)
            calibration = calibration.select([calibration.channels[int(n)] for n in self._live])
        self._given = calibration
        self.array = SensorArray(sensors.positions[self._live], self._speed / np.mean(band))
        if not calibration and method in _CALIBRATING_METHODS:
            self._learner = Learner(self.array.positions, band, self._channels)
        if method in _CALIBRATING_METHODS:
            options["calibrate"] = not calibration
        options["elevation"] = not self.array.is_line if elevation is None else elevation
        if num_sources is None:
            num_sources = min(_SOURCES_BY_DEFAULT, len(self.array) // 2)
        self._call = {"method": method, "num_sources": num_sources, **options}
        if not 0 < false_alarm_rate < 1:
            raise InputError(f"The false-alarm rate is between 0 and 1, not {false_alarm_rate}.")
        self._false_alarm_rate = false_alarm_rate
        if max_gap is not None and not 0 <= max_gap < np.inf:
            raise InputError(f"The longest gap must be 0 seconds or more, not {max_gap}.")
        self._linker = Linker(_GAP_IN_FRAMES if max_gap is None else int(max_gap / self.frame))
        self._pending: list[np.ndarray] = []
        self._num_frames = 0

    @property
    def frame(self) -> float:
        """Seconds in a frame."""
        return self.frame_samples / self._rate

    @property
    def calibration(self) -> Calibration | None:
        """The one given, or what has been learned so far."""
        return self._learner.calibration if self._learner else self._given

    def feed(self, block: Any) -> list[Frame]:
        """The frames that these samples, of shape (channels, samples), complete."""
        samples = Recording.from_samples(block, self._rate).read()
        if len(samples) != len(self._channels):
            raise InputError(
                f"There are {len(self._channels)} positions, but {len(samples)} channels. Samples "
                "have shape (channels, samples)."
            )
        frames = []
        while samples.size:
            wanted = self.frame_samples - sum(part.shape[1] for part in self._pending)
            # A copy, because a sound card writes its next block into the same memory.
            self._pending.append(samples[:, :wanted][self._live])
            samples = samples[:, wanted:]
            if self._pending[-1].shape[1] == wanted:
                parts, self._pending = self._pending, []
                frames.append(self._frame(np.hstack(parts) if parts[1:] else parts[0]))
        return frames

    def _frame(self, samples: np.ndarray) -> Frame:
        is_finite, clipped = np.isfinite(samples).all(), _is_clipped(samples)
        wide = wideband(
            Recording.from_samples(
                samples if is_finite else np.zeros_like(samples), self._rate, self._carrier
            ),
            self._band,
            positions=self.array.positions,
            speed=self._speed,
            suppress_impulses=self._suppress,
        )
        self._call["start"] = found = self._detect(wide, may_learn=not clipped)
        self._num_frames += 1
        return Frame(
            (self._num_frames - 0.5) * self.frame,
            self._start_time,
            found.angles,
            found.elevations,
            found.std,
            found.powers,
            self._link(found),
            *_by_angle(found),
            clipped=clipped,
            rejected=wide.rejected,
            status=int(found.status if is_finite else Status.NOT_FINITE),
        )

    def _detect(self, wide: Wideband, may_learn: bool) -> Any:
        """The estimate, with only the sources that stand out from the noise."""
        divisor = self._learner.divisor if self._learner else self._given
        snapshots = divisor.apply(wide.snapshots, wide.frequencies) if divisor else wide.snapshots
        found = jax.device_get(
            estimate_wideband(
                snapshots,
                self.array,
                wide.frequencies,
                self._speed,
                centroids=wide.centroids,
                **self._call,
            )
        )
        if not found.valid.any():
            return found
        vectors = vectors_of(self.array, found.angles, found.elevations)[found.valid]
        cycles = np.multiply.outer(wide.centroids, self.array.coordinates @ vectors.T)
        scale = np.maximum(found.noise, 1e-3 * found.noise.mean())[:, None] ** -0.5
        responses = scale * np.exp(2j * np.pi * cycles / np.mean(self._band))
        num_beams = max(1, 2 * self.array.aperture * (1 if self.array.is_line else np.pi))

        def test(responses: np.ndarray) -> np.ndarray:
            is_heard = are_detected(snapshots * scale, responses, num_beams, self._false_alarm_rate)
            return is_heard & (found.powers[found.valid] > 0)

        # Gains that were fitted to noise would make a source of it, so they are left out at first.
        is_detected = test(responses)
        if self._learner and is_detected.any():
            residual = self._learner.residual(found, wide.frequencies)
            is_detected = test(responses * residual.response(wide.frequencies)[..., None])
            if may_learn:
                self._learner.add(residual, found)
        return only_the_detected(found, is_detected, likeness(responses))

    def _link(self, found: Any) -> np.ndarray:
        beam, angles = beamwidth(self.array), found.angles[found.valid]
        places = vectors_of(self.array, angles, found.elevations[found.valid]) / beam
        errors = np.deg2rad(np.nan_to_num(found.std[found.valid])) / beam
        errors *= np.sin(np.deg2rad(angles)) if self.array.is_line else 1
        tracks = np.full(len(found.valid), -1)
        tracks[found.valid] = self._linker.link(
            places, errors, 10 * np.log10(found.powers[found.valid])
        )
        return tracks


def track(recording: Recording, positions: Any, **settings: Any) -> Iterator[Frame]:
    """A frame at a time, with `Tracker`'s settings. What is left after the last is not used."""
    return frames_of(recording, tracker_for(recording, positions, **settings))


def tracker_for(
    recording: Recording, positions: Any, *, band: Any, frame: float | None = None, **settings: Any
) -> Tracker:
    """One that knows the recording's rate, carrier, start and channels."""
    recording.baseband(band)
    rate = recording.sample_rate
    length = frame_samples(frame, band, rate, recording.num_channels)
    if frame is not None and length > recording.num_samples:
        raise InputError(f"{recording.name} lasts {recording.duration:g} s, less than a frame.")
    return Tracker(
        positions,
        rate,
        band=band,
        frame=min(length, recording.num_samples) / rate,
        carrier=recording.carrier,
        start_time=recording.start_time,
        channels=recording.channels,
        **settings,
    )


def frames_of(recording: Recording, tracker: Tracker) -> Iterator[Frame]:
    """Each frame as soon as it is finished."""
    for block in recording.blocks(tracker.frame_samples):
        yield from tracker.feed(block)


def frame_samples(frame: float | None, band: Any, rate: float, num_channels: int) -> int:
    longest = _MAX_FRAME_ELEMENTS // num_channels
    if not 0 <= band[0] < band[1] < np.inf:
        raise InputError(f"The band must be two rising frequencies, not {band[0]} and {band[1]}.")
    if frame is None:
        return min(round(max(1, round(_SNAPSHOTS_WANTED / (band[1] - band[0]))) * rate), longest)
    if checked_positive(frame, "The frame") * rate > longest + 0.5:
        raise InputError(f"A frame of these samples can last {longest / rate:.4g} s at most.")
    return max(1, round(frame * rate))


def _is_clipped(samples: np.ndarray) -> bool:
    """Counting the next value in is slow, so only channels that repeat an extreme are counted."""
    values = samples.view(samples.real.dtype)
    ends = (values.max(axis=1, keepdims=True), values.min(axis=1, keepdims=True))
    suspects = samples[np.count_nonzero((values == ends[0]) | (values == ends[1]), axis=1) > 4]
    if not suspects.size:
        return False
    extremes = Extremes(len(suspects))
    extremes.add(suspects)
    return bool(extremes.clipped_share.any())


def _by_angle(found: Estimate) -> tuple[np.ndarray, np.ndarray]:
    """The spectrum and its rising grid, in the first coordinate alone."""
    angles = np.asarray(found.grid, float)
    if found.grid_elevations is not None and np.ptp(found.grid_elevations) > 0:
        step = 360 / min(_AZIMUTHS_IN_A_SPECTRUM, 2 * int(np.sqrt(len(angles))))
        angles = np.round(angles / step) * step % 360
    grid, places = np.unique(angles, return_inverse=True)
    spectrum = np.full(len(grid), np.nan)
    np.fmax.at(spectrum, places, found.spectrum)
    return spectrum, grid
