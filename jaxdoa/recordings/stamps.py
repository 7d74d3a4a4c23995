"""What a file says of its place in time and among the channels."""

import math
from datetime import datetime
from typing import NamedTuple

# A datetime holds microseconds, so each of the two that are compared may be one off.
_ROUNDING_SECONDS = 2e-6


class Stamp(NamedTuple):
    """Two clocks, either of which may be missing, as they read at the first sample."""

    time: datetime | None = None
    """Without a zone if the format has none."""
    resolution: float = 0.0
    """Of `time`, in seconds."""
    counter: int | None = None
    """Of the samples before this one, in the stream that the file was cut from."""
    period: float = math.inf
    """After which `counter` begins again."""
    channel: int | None = None
    """The number in the array of the first channel."""

    def samples_since(self, other: "Stamp") -> int:
        """By the counter, which is 0 where there is none."""
        return round(math.remainder((self.counter or 0) - (other.counter or 0), self.period))

    def lateness(self, other: "Stamp", samples: int, rate: float, slack: float = 0.5) -> float:
        """Seconds by which `time` misses being `samples` after the other's.

        It is 0 if the clock cannot resolve the miss, or if that is within `slack` samples.
        """
        if self.time is None or other.time is None:
            return 0.0
        late = (self.time - other.time).total_seconds() - samples / rate
        # Writers drop trailing zeros, so the finer of two times shows what the clock resolves.
        resolution = min(self.resolution, other.resolution)
        allowed = slack / rate + _ROUNDING_SECONDS * bool(samples)
        is_resolved = abs(late) > resolution or math.isclose(abs(late), resolution)
        return late if is_resolved and abs(late) > allowed else 0.0
