"""Several files as one recording: side by side as channels, or end to end in time."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.recording import Recording

_CLOCK_RESOLUTION_SECONDS = 1e-6


def join(parts: Sequence[Recording], num_channels: int | None) -> Recording:
    """Files of one channel each, or whose channels add up to `num_channels`, lie side by side."""
    if len(parts) == 1:
        return parts[0]
    _require_same(parts, "sample_rate", "sample rate")
    _require_same(parts, "is_complex", "being complex")
    _require_same(parts, "carrier", "carrier")
    total = sum(part.num_channels for part in parts)
    joined = _side_by_side(parts) if total in (len(parts), num_channels) else _end_to_end(parts)
    return replace(
        joined,
        name=f"{parts[0].name} and {len(parts) - 1} more",
        warnings=(*(warning for part in parts for warning in part.warnings), *joined.warnings),
    )


def _require_same(parts: Sequence[Recording], field: str, meaning: str) -> None:
    for before, after in pairwise(parts):
        one, other = getattr(before, field), getattr(after, field)
        if one != other:
            raise InputError(
                f"The files differ in {meaning}: {one} for {before.name}, {other} for {after.name}."
            )


def _side_by_side(parts: Sequence[Recording]) -> Recording:
    _require_same(parts, "num_samples", "their number of samples")
    _require_same(parts, "start_time", "start time")
    return replace(
        parts[0],
        fetch=lambda first, last: np.concatenate([part.fetch(first, last) for part in parts]),
        channels=range(sum(part.num_channels for part in parts)),
        warnings=(),
    )


def _end_to_end(parts: Sequence[Recording]) -> Recording:
    _require_same(parts, "num_channels", "their number of channels")
    is_timed = all(part.start_time for part in parts)
    if is_timed:
        parts = sorted(parts, key=lambda part: part.start_time or 0)
    for before, after in pairwise(parts):
        _require_no_gap(before, after)
    starts = [0, *accumulate(part.num_samples for part in parts)]

    def fetch(first: int, last: int) -> np.ndarray:
        blocks = [
            part.fetch(max(first, start) - start, min(last, end) - start)
            for part, (start, end) in zip(parts, pairwise(starts), strict=True)
            if start < last and first < end
        ]
        return np.concatenate(blocks, axis=1)

    assumed = "The files carry no start times, so each is taken to follow the last without a gap."
    return replace(
        parts[0],
        fetch=fetch,
        num_samples=starts[-1],
        is_truncated=parts[-1].is_truncated,
        warnings=() if is_timed else (assumed,),
    )


def _require_no_gap(before: Recording, after: Recording) -> None:
    if before.is_truncated:
        raise InputError(f"{before.name} is truncated, which leaves a gap before {after.name}.")
    if before.start_time and after.start_time:
        gap = (after.start_time - before.start_time).total_seconds() - before.duration
        if abs(gap) > 0.5 / before.sample_rate + _CLOCK_RESOLUTION_SECONDS:
            raise InputError(
                f"There is {'a gap' if gap > 0 else 'an overlap'} of {abs(gap):g} s between "
                f"{before.name} and {after.name}. Process them apart."
            )
