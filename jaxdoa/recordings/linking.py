"""Links each frame's detections into tracks, through gaps and crossings.

A track is a Kalman filter of steady motion. Places are in beamwidths and time is in frames, so
the same settings suit any array.
"""

from dataclasses import dataclass
from itertools import count

import numpy as np
from jaxtyping import Float, Int

_STEP = np.array([[1.0, 1.0], [0.0, 1.0]])
_ACCELERATION = 0.01**2 * np.array([[1 / 3, 1 / 2], [1 / 2, 1]])
_FIRST_RATE_STD = 0.2
_SMALLEST_ERROR = 0.02
_GATE_IN_STD, _NARROWEST_GATE, _WIDEST_GATE = 4.0, 0.5, 2.0
# Nearer than this, two sources pull on each other's bearing, or show as one.
_CROWDED = 0.3
_LEVEL_STD_DB = 3.0
CONFIRMING_HITS = 3


@dataclass
class _Track:
    number: int
    state: Float[np.ndarray, "2 d"]
    """Its place and its rate."""
    covariance: Float[np.ndarray, "2 2"]
    """Of place and rate, along any one direction."""
    level: float
    hits: int = 1
    misses: int = 0

    @property
    def is_confirmed(self) -> bool:
        return self.hits >= CONFIRMING_HITS

    def predict(self) -> None:
        self.state = _STEP @ self.state
        self.covariance = _STEP @ self.covariance @ _STEP.T + _ACCELERATION

    def correct(self, place: np.ndarray, variance: float) -> None:
        gain = self.covariance[0] / (self.covariance[0, 0] + variance)
        self.state = self.state + np.outer(gain, place - self.state[0])
        self.covariance = self.covariance - np.outer(gain, self.covariance[0])


class Linker:
    """Numbers detections by track, from 0. A track outlives `max_gap` frames without one."""

    def __init__(self, max_gap: int) -> None:
        self._max_gap = max_gap
        self._tracks: list[_Track] = []
        self._numbers = count()

    def link(
        self,
        places: Float[np.ndarray, "z d"],
        errors: Float[np.ndarray, " z"],
        levels: Float[np.ndarray, " z"],
    ) -> Int[np.ndarray, " z"]:
        """The next frame's places and their standard errors in beamwidths, and levels in dB."""
        for track in self._tracks:
            track.predict()
        variances = np.minimum(errors, 1) ** 2 + _SMALLEST_ERROR**2
        owners = self._assign(places, variances, levels)
        for track in self._tracks:
            track.misses += 1
        for k, place in enumerate(places):
            if k in owners:
                self._follow(owners, k, place, variances[k], levels[k])
        for k, place in enumerate(places):
            if k not in owners:
                covariance = np.diag([variances[k], _FIRST_RATE_STD**2])
                state = np.stack([place, 0 * place])
                owners[k] = _Track(next(self._numbers), state, covariance, levels[k])
                self._tracks.append(owners[k])
        self._tracks = [
            track
            for track in self._tracks
            if track.misses <= (self._max_gap if track.is_confirmed else min(1, self._max_gap))
        ]
        return np.array([owners[k].number for k in range(len(places))], int)

    def _assign(self, places: np.ndarray, variances: np.ndarray, levels: np.ndarray) -> dict:
        """The likeliest pairing. Confirmed tracks choose first, so that no newcomer steals."""
        from scipy.optimize import linear_sum_assignment

        owners: dict[int, _Track] = {}
        for is_confirmed in (True, False):
            tracks = [track for track in self._tracks if track.is_confirmed == is_confirmed]
            free = [k for k in range(len(places)) if k not in owners]
            if not tracks or not free:
                continue
            gaps = np.array([np.linalg.norm(places[free] - x.state[0], axis=1) for x in tracks])
            spreads = np.array([x.covariance[0, 0] + variances[free] for x in tracks])
            changes = np.array([levels[free] - x.level for x in tracks]) / _LEVEL_STD_DB
            costs = gaps**2 / spreads + np.log(spreads) + 2 * np.log1p(changes**2)
            gates = np.clip(_GATE_IN_STD * np.sqrt(spreads), _NARROWEST_GATE, _WIDEST_GATE)
            is_near = gaps < gates
            pairs = linear_sum_assignment(np.where(is_near, costs, 1e6))
            owners |= {free[k]: tracks[t] for t, k in zip(*pairs, strict=True) if is_near[t, k]}
        return owners

    def _follow(
        self, owners: dict, k: int, place: np.ndarray, variance: float, level: float
    ) -> None:
        track = owners[k]
        track.hits, track.misses = track.hits + 1, 0
        hidden = [
            other
            for other in self._tracks
            if other.is_confirmed
            and all(other is not owner for owner in owners.values())
            and np.linalg.norm(other.state[0] - place) < _CROWDED
        ]
        # One detection for two tracks belongs to both: neither is lost, nor turned by it.
        for sharer in [track, *hidden]:
            sharer.correct(place, variance + _CROWDED**2 * bool(hidden))
        for other in hidden:
            if np.linalg.norm(other.state[1] - track.state[1]) * self._max_gap > _CROWDED / 2:
                other.misses -= 1
        if not hidden:
            track.level += (level - track.level) / min(track.hits, 5)
