"""Follows sources through a recording or a live stream, a frame at a time."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import as_array
from jaxdoa.core.result import Estimate, Status
from jaxdoa.estimators.detection.thresholds import FALSE_ALARM
from jaxdoa.estimators.options import checked_false_alarm
from jaxdoa.recordings.calibration import Calibration
from jaxdoa.recordings.directions import beamwidth, vectors_of
from jaxdoa.recordings.drift import no_longer_fits
from jaxdoa.recordings.frame_sources import CALIBRATING_METHODS, Finder
from jaxdoa.recordings.framing import Framer, Heard, frame_samples
from jaxdoa.recordings.layout import about_the_layout
from jaxdoa.recordings.linking import Linker
from jaxdoa.recordings.offsets import with_offset
from jaxdoa.recordings.recording import Recording, checked_positive
from jaxdoa.recordings.running_calibration import Learner
from jaxdoa.recordings.searching import (
    SLOWEST_SHARE,
    apparent_speeds,
    rejected_share,
    search_options,
)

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
    speeds: Float[np.ndarray, " z"] | None = None
    """With `fit_speed`: each detection's apparent speed across the array, in metres a second."""
    ranges: Float[np.ndarray, " z"] | None = None
    """If searched: metres from the array's centre. Infinite for a distant source."""

    @property
    def utc(self) -> datetime | None:
        return self.start_time and self.start_time + timedelta(seconds=self.time)


class Tracker:
    """Turns blocks of any length into frames. How the samples are cut up changes nothing.

    Args:
        positions: One row a channel, in metres, or a `SensorArray` with a response of its own.
        sample_rate: In Hz.
        speed: Of the waves, in metres a second.
        band: The lowest and highest frequency in Hz. For complex samples, the carrier is included.
        frame: Seconds in a frame. By default 200 over the bandwidth, and at least 1, or ten
            times what a wave takes to cross the array.
        num_sources: The most sources in a frame. By default half the sensors, up to 8 for `auto`
            and 3 for the other methods.
        method: One of `estimate_wideband`'s.
        calibration: Responses to divide out. Without them, the methods that can learn their own.
        initial_calibration: Where that learning starts, at the band's middle. By default, equal.
        elevation: Of the sources, in degrees, if known. Otherwise it is searched, except on a line.
        fit_speed: Find each source's apparent speed across a level array, instead of its elevation.
        max_gap: Seconds for which a silent source keeps its track. By default ten frames.
        false_alarm: The chance of a detection in a frame of noise.
        suppress_impulses: Take out short impulses, unless they keep coming from one direction.
        keep_dc: Keep the samples' mean, for a source at exactly the carrier.
        carrier: The frequency in Hz that complex samples were mixed down from.
        start_time: Of the first sample, with its time zone.
        channels: Each channel's number, as the calibration counts them.
        options: For `estimate_wideband`, such as `sector` and `ranges`.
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
        method: str = "auto",
        calibration: Calibration | None = None,
        initial_calibration: Calibration | None = None,
        elevation: float | None = None,
        fit_speed: bool = False,
        max_gap: float | None = None,
        false_alarm: float = FALSE_ALARM,
        suppress_impulses: bool = True,
        keep_dc: bool = False,
        carrier: float | None = None,
        start_time: datetime | None = None,
        channels: Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        sensors, self.warnings = as_array(positions), []
        numbers = range(len(sensors)) if channels is None else channels
        speed = checked_positive(speed, "The speed") * (SLOWEST_SHARE if fit_speed else 1)
        self._rate = checked_positive(sample_rate, "The sample rate")
        self._slowest = speed if fit_speed else None
        false_alarm = checked_false_alarm(false_alarm)
        if start_time is not None and not getattr(start_time, "tzinfo", None):
            raise InputError(f"The start time must be a datetime with a zone, not {start_time!r}.")
        self._start_time = start_time and start_time.astimezone(UTC)
        self.frame_samples = frame_samples(frame, band, self._rate, sensors, speed)
        live, learner = np.arange(len(sensors)), None
        if calibration:
            calibration = calibration if channels is None else calibration.select(channels)
            self.warnings = calibration.check(sensors.positions, band)
            live = np.flatnonzero(calibration.gains)
            calibration = calibration.select([calibration.channels[int(n)] for n in live])
        self.array = array = sensors.select(live.tolist()).at_frequency(float(np.mean(band)), speed)
        self.warnings += about_the_layout(array, np.take(numbers, live))
        holds = method == "auto" and options.get("ranges") is not None
        if not (calibration or holds) and method in CALIBRATING_METHODS:
            equal = Calibration.of_equal_sensors(array.positions, band, numbers)
            learner = Learner(array, initial_calibration or equal)
        self._framer = Framer(
            self.frame_samples,
            self._rate,
            carrier,
            len(sensors),
            live,
            band=band,
            positions=array,
            speed=speed,
            suppress_impulses=suppress_impulses,
            keep_dc=keep_dc,
        )
        options |= search_options(array, elevation, fit_speed)
        options |= {"method": method, "false_alarm": false_alarm}
        self._finder = Finder(
            array, speed, sum(band) / 2, calibration, learner, num_sources, **options
        )
        if max_gap is not None and not 0 <= max_gap < np.inf:
            raise InputError(f"The longest gap must be 0 seconds or more, not {max_gap}.")
        self._linker = Linker(_GAP_IN_FRAMES if max_gap is None else int(max_gap / self.frame))
        self._num_frames = 0

    @property
    def frame(self) -> float:
        """Seconds in a frame."""
        return self.frame_samples / self._rate

    @property
    def calibration(self) -> Calibration | None:
        """The one given, or what has been learned so far."""
        return self._finder.calibration

    def feed(self, block: Any) -> list[Frame]:
        """The frames that these samples, of shape (channels, samples), complete."""
        return [self._frame(heard) for heard in self._framer.feed(block)]

    def follow(self, recording: Recording) -> Iterator[Frame]:
        """Each frame as soon as it is finished. Another thread reads ahead."""
        return (self._frame(heard) for heard in self.snapshots_of(recording))

    def snapshots_of(self, recording: Recording) -> Iterator[Heard]:
        """Each frame's snapshots, with no search for sources."""
        return self._framer.read_ahead(recording)

    def _frame(self, heard: Heard) -> Frame:
        if not self._num_frames:
            self.warnings += heard.wide.warnings
        had_fitted, found = self._finder.changes is None, self._finder.find(heard)
        if had_fitted and self._finder.changes is not None and self.calibration:
            self.warnings.append(
                f"{no_longer_fits(self._finder.changes, self.calibration.channels)} This shows "
                f"from {self._num_frames * self.frame:g} s on. It is held all the same: calibrate "
                "again, unless the cause is an echo or a source that has no slot."
            )
        spare = np.full(self._finder.num_slots - len(found.valid), np.nan)
        # The offset is the same in every frame, so it plays no part in linking them.
        std = with_offset(found, self._finder.offset, self.array).std
        angles, elevations, std, powers = (
            np.append(x, spare) for x in (found.angles, found.elevations, std, found.powers)
        )
        tracks = np.full(len(angles), -1)
        tracks[: found.valid.sum()] = self._link(found)
        self._num_frames += 1
        return Frame(
            (self._num_frames - 0.5) * self.frame,
            self._start_time,
            angles,
            elevations * np.nan if self._slowest else elevations,
            std,
            powers,
            tracks,
            *_by_angle(found),
            clipped=heard.clipped,
            rejected=rejected_share(heard.wide.rejected, found),
            status=int(found.status if heard.is_finite else Status.NOT_FINITE),
            speeds=apparent_speeds(self._slowest, elevations) if self._slowest else None,
            ranges=None if found.ranges is None else np.append(found.ranges, spare),
        )

    def _link(self, found: Any) -> np.ndarray:
        beam, angles = beamwidth(self.array), found.angles[found.valid]
        places = vectors_of(self.array, angles, found.elevations[found.valid]) / beam
        errors = np.deg2rad(np.nan_to_num(found.std[found.valid])) / beam
        errors *= np.sin(np.deg2rad(angles)) if self.array.is_line else 1
        return self._linker.link(places, errors, 10 * np.log10(found.powers[found.valid]))


def track(recording: Recording, positions: Any, **settings: Any) -> Iterator[Frame]:
    """A frame at a time, with `Tracker`'s settings. What is left after the last is not used."""
    return tracker_for(recording, positions, **settings).follow(recording)


def tracker_for(
    recording: Recording, positions: Any, *, band: Any, frame: float | None = None, **settings: Any
) -> Tracker:
    """One that knows the recording's rate, carrier, start and channels."""
    recording.baseband(band)
    rate = recording.sample_rate
    length = frame_samples(frame, band, rate, as_array(positions), settings.get("speed", np.nan))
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
    return tracker.follow(recording)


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
