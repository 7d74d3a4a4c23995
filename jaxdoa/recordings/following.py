"""Sums up frames as they pass, in memory that does not grow with their number."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.result import Status
from jaxdoa.recordings.directions import angles_toward, beamwidth, vectors_of
from jaxdoa.recordings.gps import Course
from jaxdoa.recordings.linking import CONFIRMING_HITS
from jaxdoa.recordings.tracking import Frame

_MOST_FRAMES_KEPT = 2000
_MOST_TRACKS_KEPT = 1000
_UNREMARKABLE = (Status.OK, Status.UNMODELLED, Status.MISSING_SOURCES)


@dataclass
class Span:
    """A track's first and last detection, in seconds and degrees."""

    track: int
    start: float
    first_angle: float
    end: float = np.nan
    last_angle: float = np.nan
    detections: int = 0
    compared: int = 0
    """Detections while the course is known."""
    matched: int = 0
    """Of those, the ones nearest to it, and within half a beamwidth."""
    squared_error: float = 0.0


class Summary:
    """The tracks, the flags, and the error against a known course."""

    def __init__(self, array: SensorArray, course: Course | None = None) -> None:
        self.array, self._course = array, course
        self.frames: list[Frame] = []
        """For a picture: all of them, or every second, fourth and so on, to keep under 2000."""
        self.num_frames = self.num_clipped = self.num_known = 0
        self._stride = 1
        self._spans: dict[int, Span] = {}
        self._statuses: Counter[Status] = Counter()

    def true_angles(self, times: np.ndarray | float) -> np.ndarray:
        """In the array's convention. NaN where the course is not known."""
        if self._course is None:
            return np.full(np.shape(times), np.nan)
        return angles_toward(self.array, self._course.azimuths(times))

    def add(self, frame: Frame) -> None:
        if self.num_frames % self._stride == 0:
            self.frames.append(frame)
        if len(self.frames) > _MOST_FRAMES_KEPT:
            self.frames, self._stride = self.frames[::2], 2 * self._stride
        self.num_frames += 1
        self.num_clipped += frame.clipped
        self._statuses[Status(frame.status)] += 1
        angles = frame.angles[frame.tracks >= 0]
        for number, angle in zip(frame.tracks.tolist(), angles.tolist(), strict=False):
            span = self._spans.setdefault(number, Span(number, frame.time, angle))
            span.end, span.last_angle, span.detections = frame.time, angle, span.detections + 1
        if len(self._spans) > 2 * _MOST_TRACKS_KEPT:
            ranked = sorted(self._spans.values(), key=lambda x: (x.end == frame.time, x.detections))
            self._spans = {span.track: span for span in ranked[-_MOST_TRACKS_KEPT:]}
        if np.isfinite(truth := self.true_angles(frame.time)):
            self._score([self._spans[n] for n in frame.tracks[: len(angles)]], angles, float(truth))

    def _score(self, spans: list[Span], angles: np.ndarray, truth: float) -> None:
        self.num_known += 1
        for span in spans:
            span.compared += 1
        vectors = vectors_of(self.array, np.append(angles, truth), 0)
        distances = np.linalg.norm(vectors[:-1] - vectors[-1], axis=1)
        if (distances < beamwidth(self.array) / 2).any():
            span = spans[distances.argmin()]
            span.matched += 1
            span.squared_error += ((span.last_angle - truth + 180) % 360 - 180) ** 2

    @property
    def _followers(self) -> list[Span]:
        """The tracks that keep to the course, unlike that of a source which only crosses it."""
        return [span for span in self._spans.values() if 2 * span.matched > span.compared]

    @property
    def num_matched(self) -> int:
        return sum(span.matched for span in self._followers)

    @property
    def rmse(self) -> float:
        """In degrees, over the matched detections of the tracks that keep to the course."""
        total = sum(span.squared_error for span in self._followers)
        return np.sqrt(total / self.num_matched) if self.num_matched else np.nan

    @property
    def tracks(self) -> list[Span]:
        """Those of three detections or more, longest first."""
        fewest = min(CONFIRMING_HITS, self.num_frames)
        spans = [span for span in self._spans.values() if span.detections >= fewest]
        return sorted(spans, key=lambda span: -span.detections)

    @property
    def warnings(self) -> list[str]:
        notes = {"The samples are clipped.": self.num_clipped}
        notes |= {x.advice: count for x, count in self._statuses.items() if x not in _UNREMARKABLE}
        return [f"In {n} of {self.num_frames} frames: {note}" for note, n in notes.items() if n]
