"""Several files as one recording: side by side as channels, or end to end in time."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import accumulate, groupby, pairwise

import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.recording import Recording

_IF_WRONG = "If their clocks are wrong, give --ignore-clocks."


def by_number(name: object) -> str:
    """Sorts ch2 before ch10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))


def join(parts: Sequence[Recording], num_channels: int | None) -> Recording:
    """Files of one channel each, or whose channels add up to `num_channels`, lie side by side.

    Files that number their channels lie as those numbers say.
    """
    if len(parts) == 1:
        return parts[0]
    _require_same(parts, "sample_rate", "sample rate")
    _require_same(parts, "is_complex", "being complex")
    _require_same(parts, "carrier", "carrier")
    if any(part.stamp.channel is not None for part in parts):
        joined = _side_by_side([_end_to_end(run) for run in _by_channel(parts)])
    elif sum(part.num_channels for part in parts) in (len(parts), num_channels):
        joined = _side_by_side(parts)
    else:
        joined = _end_to_end(parts)
    return replace(joined, name=f"{parts[0].name} and {len(parts) - 1} more")


def _require_same(parts: Sequence[Recording], field: str, meaning: str) -> None:
    for before, after in pairwise(parts):
        one, other = getattr(before, field), getattr(after, field)
        if one != other:
            raise InputError(
                f"The files differ in {meaning}: {one} for {before.name}, {other} for {after.name}."
            )


def _warnings(parts: Sequence[Recording], *more: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*(said for part in parts for said in part.warnings), *more]))


def _by_channel(parts: Sequence[Recording]) -> list[list[Recording]]:
    """The files of each channel, or of each group of channels, in order of their numbers."""

    def number(part: Recording) -> int:
        if part.stamp.channel is None:
            raise InputError(f"{part.name} has no channel index, though other files have.")
        return part.stamp.channel

    runs = [list(run) for _, run in groupby(sorted(parts, key=number), number)]
    for (before, *_), (after, *_) in pairwise(runs):
        if number(before) + before.num_channels > number(after):
            raise InputError(f"{before.name} and {after.name} both hold channel {number(after)}.")
    return runs


def _running_clocks(parts: Sequence[Recording]) -> tuple[bool, bool]:
    """Whether the files' times, and their counts, tell them apart.

    Recorders often copy the session's start into every file, or leave the count at 0.
    """
    times, counts = {part.stamp.time for part in parts}, {part.stamp.counter for part in parts}
    is_comparable = len({time and time.tzinfo is None for time in times}) == 1
    return len(times) > 1 and is_comparable, len(counts) > 1 and None not in counts


def _side_by_side(parts: Sequence[Recording]) -> Recording:
    """The stretch that all hold, where their counts show that they began apart."""
    is_timed, is_counted = _running_clocks(parts)
    first, rate = parts[0], parts[0].sample_rate
    starts = [part.stamp.samples_since(first.stamp) * is_counted for part in parts]
    skips = [max(starts) - start for start in starts]
    length = min(part.num_samples - skip for part, skip in zip(parts, skips, strict=True))
    for part, start in zip(parts, starts, strict=True):
        if is_timed and (late := part.stamp.lateness(first.stamp, start, rate, slack=0)):
            raise InputError(
                f"The files differ in start time: {part.name} is {late:+g} s from {first.name}. "
                + _IF_WRONG
            )
    if not any(skips):
        _require_same(parts, "num_samples", "their number of samples")
    apart = f"By their counts, the files start up to {max(skips)} samples apart"
    if length < 1:
        raise InputError(f"{apart}, and share none. {_IF_WRONG}")
    notes = [f"{apart}. The {length} that they share are read."] if any(skips) else []

    def fetch(first: int, last: int) -> np.ndarray:
        pairs = zip(parts, skips, strict=True)
        return np.concatenate([part.fetch(first + skip, last + skip) for part, skip in pairs])

    delay, (time, count) = (
        timedelta(seconds=skips[0] / rate),
        (first.stamp.time, first.stamp.counter),
    )
    return replace(
        first,
        fetch=fetch,
        channels=range(sum(part.num_channels for part in parts)),
        num_samples=length,
        start_time=first.start_time and first.start_time + delay,
        warnings=_warnings(parts, *notes),
        stamp=first.stamp._replace(
            time=time and time + delay, counter=None if count is None else count + skips[0]
        ),
    )


def _end_to_end(parts: Sequence[Recording]) -> Recording:
    _require_same(parts, "num_channels", "their number of channels")
    is_timed, is_counted = _running_clocks(parts)
    # One time in UTC on every file, with no count to explain it, is an overlap.
    is_timed |= not is_counted and all(part.start_time and part.stamp.time for part in parts)
    given = parts[0].stamp
    parts = sorted(
        parts,
        key=lambda x: (is_timed and x.stamp.time, is_counted and x.stamp.samples_since(given)),
    )
    for before, after in pairwise(parts):
        _require_no_gap(before, after, is_timed, is_counted)
    starts = [0, *accumulate(part.num_samples for part in parts)]

    def fetch(first: int, last: int) -> np.ndarray:
        blocks = [
            part.fetch(max(first, start) - start, min(last, end) - start)
            for part, (start, end) in zip(parts, pairwise(starts), strict=True)
            if start < last and first < end
        ]
        return np.concatenate(blocks or [parts[0].fetch(0, 0)], axis=1)

    assumed = "The files carry no start times, so each is taken to follow the last without a gap."
    return replace(
        parts[0],
        fetch=fetch,
        num_samples=starts[-1],
        is_truncated=parts[-1].is_truncated,
        warnings=_warnings(parts, *([] if is_timed or is_counted or not parts[1:] else [assumed])),
    )


def _require_no_gap(before: Recording, after: Recording, is_timed: bool, is_counted: bool) -> None:
    if before.is_truncated:
        raise InputError(f"{before.name} is truncated, which leaves a gap before {after.name}.")
    rate, length, gap = before.sample_rate, before.num_samples, 0.0
    # Other files of the run may lack the clocks that these two have.
    are_timed, are_counted = _running_clocks([before, after])
    if is_counted or are_counted:
        due = before.stamp._replace(counter=(before.stamp.counter or 0) + length)
        gap = after.stamp.samples_since(due) / rate
    if is_timed or are_timed:
        gap = gap or after.stamp.lateness(before.stamp, length, rate)
    if gap:
        raise InputError(
            f"There is {'a gap' if gap > 0 else 'an overlap'} of {abs(gap):g} s between "
            f"{before.name} and {after.name}. Process them apart. {_IF_WRONG}"
        )
