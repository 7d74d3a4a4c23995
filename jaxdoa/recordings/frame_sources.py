"""Finds each frame's sources, starting from the last frame's and from the sensors' responses."""

from typing import Any

import numpy as np

from jaxdoa.core.geometry import SensorArray
from jaxdoa.estimators.detection.thresholds import default_slots
from jaxdoa.estimators.wideband import estimate_wideband
from jaxdoa.recordings.calibration import Calibration
from jaxdoa.recordings.drift import Drift
from jaxdoa.recordings.framing import Heard
from jaxdoa.recordings.offsets import offset_of
from jaxdoa.recordings.running_calibration import Learner
from jaxdoa.recordings.searching import estimate_at_any_size

CALIBRATING_METHODS = ("auto", "selfcal", "robust")
# For a method that cannot count.
_SOURCES_BY_DEFAULT = 3
# Empty slots cost time too, so `auto` gets more only once it has filled these.
_FIRST_SLOTS = 5
# The standard deviations by which the gains must have moved, to be fitted before they are due.
_SUDDEN_CHANGE = 3.0


class Finder:
    """Calls `estimate_wideband` with `options`, after dividing out a calibration.

    That is the one `given`, or the `learner`'s, which it then improves. The array is at the
    frequency `middle`.
    """

    def __init__(
        self,
        array: SensorArray,
        speed: float,
        middle: float,
        given: Calibration | None,
        learner: Learner | None,
        num_sources: int | None,
        **options: Any,
    ) -> None:
        self._array, self._speed, self._given, self._learner = array, speed, given, learner
        self._options, self._given_offset = options, offset_of(given, speed)
        if options["method"] in CALIBRATING_METHODS:
            options["calibrate"] = learner is not None
        self._drift, self._middle = Drift(array), middle
        self.changes: np.ndarray | None = None
        """Of the sensors' responses, from when the given calibration was first seen not to fit."""
        most = default_slots(len(array))
        self._counts = options["method"] == "auto"
        if num_sources is not None:
            self.num_slots = first = num_sources
        elif self._counts:
            self.num_slots, first = most, min(most, _FIRST_SLOTS)
        else:
            self.num_slots = first = min(most, _SOURCES_BY_DEFAULT)
        options["max_sources" if self._counts else "num_sources"] = first

    @property
    def calibration(self) -> Calibration | None:
        """The one given, or what has been learned so far."""
        return self._learner.calibration if self._learner else self._given

    @property
    def offset(self) -> float:
        """The standard error, in a cosine, of the offset that a blind calibration leaves."""
        return self._learner.offset if self._learner else self._given_offset

    def find(self, heard: Heard) -> Any:
        """The frame's `Estimate`, on the host."""
        wide, learner = heard.wide, self._learner
        divisor = learner.divisor if learner else self._given
        snapshots = divisor.apply(wide.snapshots, wide.frequencies) if divisor else wide.snapshots
        given = snapshots, self._array, wide.frequencies, self._speed
        options: dict[str, Any] = {"centroids": wide.centroids, "bin_width": wide.bin_width}
        if self._counts and learner:
            options["gain_threshold"] = 0.0 if learner.is_due else _SUDDEN_CHANGE
        found = estimate_at_any_size(estimate_wideband, *given, **options | self._options)
        self._options["start"] = found
        if found.valid.all() and len(found.valid) < self.num_slots:
            self._options["max_sources"] = self.num_slots
            return self.find(heard)
        if learner and found.valid.any() and not heard.clipped:
            learner.add(found, wide)
        if self._given and not (heard.clipped or self.changes is not None):
            self._drift.add(found, snapshots, wide.centroids / self._middle)
            self.changes = changes if ((changes := self._drift.changes) != 1).any() else None
        return found
