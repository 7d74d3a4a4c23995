"""Each sensor's measured response, and the file that keeps it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Complex, Float

from jaxdoa.core.errors import InputError
from jaxdoa.core.files import replacing, require_version
from jaxdoa.core.geometry import SensorArray
from jaxdoa.recordings.formats import existing_file, reading

FORMAT, VERSION = "jaxdoa calibration", 1
_MEANING = (
    "response(f) = gain * exp(j phase) * exp(-2j pi (f - reference_hz) delay_s). "
    "Divide a channel's spectrum by its response to correct it."
)
_LARGEST_FILE_BYTES = 2**24
_MOVED_SHARE_OF_APERTURE = 1e-3


@dataclass(frozen=True, eq=False)
class Calibration:
    """Responses, to be divided out. Their common gain, phase and delay mean nothing."""

    gains: Complex[np.ndarray, " n"]
    """At `reference`. 0 for a dead sensor."""
    delays: Float[np.ndarray, " n"]
    """In seconds. Positive if the channel lags."""
    reference: float
    """In Hz."""
    band: tuple[float, float]
    """The frequencies that it was measured on, in Hz."""
    positions: Float[np.ndarray, "n d"]
    """In metres."""
    channels: Sequence[int]
    is_blind: bool = True
    """True if no known bearing fixed the phase ramp."""

    @classmethod
    def of_equal_sensors(
        cls, positions: Any, band: tuple[float, float], channels: Sequence[int]
    ) -> "Calibration":
        """Gains of 1 and no delays, at the band's middle."""
        ones = np.ones(len(positions))
        return cls(ones + 0j, 0 * ones, sum(band) / 2, band, positions, channels)

    def response(self, frequencies: Any) -> Complex[np.ndarray, "bins n"]:
        """Each sensor's response at each frequency, in Hz."""
        detuning = np.ravel(frequencies).astype(float) - self.reference
        return self.gains * np.exp(-2j * np.pi * np.outer(detuning, self.delays))

    def apply(self, snapshots: Any, frequencies: Any) -> Complex[np.ndarray, "... bins n l"]:
        """Snapshots as equal sensors would give them. A dead sensor's become 0."""
        response = self.response(frequencies)
        inverse = (response != 0) / np.where(response != 0, response, 1)
        inverse = inverse.reshape(*np.shape(frequencies), -1, 1)
        return snapshots * inverse.astype(np.result_type(snapshots.dtype, np.complex64))

    def as_delays(self) -> "Calibration":
        """The same at `reference`, with each phase put down to a delay, as a cable's would be.

        A narrow band measures a phase far better than its slope, which then only counts the turns.
        """
        usual = np.argmax((self.gains.conj() * self.gains.sum()).real / (abs(self.gains) + 1e-30))
        cycles = -np.angle(self.gains / self.gains[usual]) / (2 * np.pi)
        turns = np.round((self.delays - self.delays[usual]) * self.reference - cycles)
        return replace(self, delays=(cycles + turns) / self.reference)

    def select(self, channels: Sequence[int]) -> "Calibration":
        """Only these channels, in this order."""
        if missing := [n for n in channels if n not in self.channels]:
            raise InputError(
                f"The calibration has no channel {missing[0]}. Leave it out with --channels, or "
                "calibrate again with it."
            )
        rows = [self.channels.index(n) for n in channels]
        chosen = {name: getattr(self, name)[rows] for name in ("gains", "delays", "positions")}
        return replace(self, channels=tuple(channels), **chosen)

    def check(self, positions: Any, band: tuple[float, float]) -> list[str]:
        """Refuse another array's sensors, and return warnings about using it on this band."""
        ours, theirs = SensorArray(self.positions), SensorArray(positions)
        if len(ours) != len(theirs):
            raise InputError(f"The calibration is for {len(ours)} sensors, not {len(theirs)}.")
        # An array that was carried elsewhere or turned keeps its sensors.
        moves = [
            np.abs(_distances(ours, n) - _distances(theirs, n)).max() for n in range(len(ours))
        ]
        if max(moves) > _MOVED_SHARE_OF_APERTURE * ours.aperture:
            raise InputError(
                "The calibration is for another geometry: the distances between its sensors "
                f"differ from these by up to {max(moves):.3g} m."
            )
        (low, high), slack = self.band, 1e-6 * (self.band[1] - self.band[0])
        if low - slack <= band[0] and band[1] <= high + slack:
            return []
        return [
            f"The calibration was measured from {low:.7g} to {high:.7g} Hz, and is extrapolated "
            f"to {band[0]:.7g} to {band[1]:.7g} Hz."
        ]


def _distances(array: SensorArray, sensor: int) -> np.ndarray:
    return np.linalg.norm(array.coordinates - array.coordinates[sensor], axis=1)


def save_calibration(calibration: Calibration, path: str | Path) -> None:
    """Write it as JSON, whole or not at all."""
    places = SensorArray(calibration.positions).coordinates
    sensors = [
        {
            "channel": int(channel),
            "position_m": places[n].tolist(),
            "response": {
                "gain": float(abs(calibration.gains[n])),
                "phase_deg": float(np.angle(calibration.gains[n], deg=True)),
                "delay_s": float(calibration.delays[n]),
            },
        }
        for n, channel in enumerate(calibration.channels)
    ]
    document = {
        "format": FORMAT,
        "version": VERSION,
        "meaning": _MEANING,
        "band_hz": [float(edge) for edge in calibration.band],
        "reference_hz": float(calibration.reference),
        "blind": calibration.is_blind,
        "sensors": sensors,
    }
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(document, indent=1, allow_nan=False) + "\n", "utf-8")


def load_calibration(path: str | Path) -> Calibration:
    """Read what `save_calibration` wrote."""
    path = existing_file(path)
    if path.stat().st_size > _LARGEST_FILE_BYTES:
        raise InputError(f"{path} is too large to be a calibration: is it the recording?")
    with reading(path, "a calibration"):
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise InputError(f"{path} is not a calibration. `jaxdoa calibrate` makes one.")
        require_version(path, document.get("version"), VERSION)
        sensors, (low, high) = document["sensors"], map(float, document["band_hz"])
        gains, phases, delays = (
            np.array([float(sensor["response"][key]) for sensor in sensors])
            for key in ("gain", "phase_deg", "delay_s")
        )
        reference = float(document["reference_hz"])
        channels = tuple(int(sensor["channel"]) for sensor in sensors)
        positions = SensorArray([sensor["position_m"] for sensor in sensors]).positions
        is_blind = bool(document["blind"])
    if not np.isfinite([*gains, *phases, *delays, low, high, reference]).all():
        raise InputError(f"{path} holds a value that is not a finite number.")
    if gains.min() < 0:
        raise InputError(f"{path} holds a negative gain. Gains are ratios, not decibels.")
    if len(set(channels)) < len(channels):
        raise InputError(f"{path} lists a channel more than once.")
    responses = gains * np.exp(1j * np.deg2rad(phases))
    return Calibration(responses, delays, reference, (low, high), positions, channels, is_blind)
