"""miniSEED and SAC, through ObsPy. One trace, or several in turn, make a channel."""

import warnings
from collections.abc import Sequence
from datetime import UTC
from pathlib import Path
from typing import Any

import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.formats import import_extra, reading
from jaxdoa.recordings.recording import Recording

SUFFIXES = {".mseed": "MSEED", ".miniseed": "MSEED", ".ms": "MSEED", ".sac": "SAC"}
_SAME_INSTANT_SAMPLES = 0.01
_LANCZOS_WIDTH = 20


def read(paths: Sequence[Path]) -> Recording:
    """The time that all channels share, with the channels in order of first appearance."""
    obspy = import_extra("obspy", "seismic", f"Reading {paths[0]}")
    by_label: dict[str, list[Any]] = {}
    notes: list[str] = []
    for path in paths:
        for trace in _traces(obspy, path, notes):
            by_label.setdefault(trace.id, []).append(trace)
    rate = _common_rate([trace for traces in by_label.values() for trace in traces])
    starts = [min(trace.stats.starttime for trace in traces) for traces in by_label.values()]
    ends = [max(trace.stats.endtime for trace in traces) for traces in by_label.values()]
    start = max(starts)
    if min(ends) <= start:
        raise InputError(f"The channels share no time: one starts at {start}, after another ends.")
    if max(start - min(starts), max(ends) - min(ends)) * rate > 1:
        notes.append(f"The channels cover different times. All hold {start} to {min(ends)}.")
    pieces = {
        label: [_on_clock(trace, start, notes) for trace in traces]
        for label, traces in by_label.items()
    }

    def fetch(first: int, last: int) -> np.ndarray:
        block = np.full((len(pieces), last - first), np.nan)
        for row, (label, parts) in zip(block, pieces.items(), strict=True):
            for at, samples in parts:
                part = samples[max(first - at, 0) : max(last - at, 0)]
                place = row[max(at - first, 0) :][: len(part)]
                if (np.abs(place - part) > 0).any():
                    raise InputError(f"{label} has traces that overlap and disagree.")
                place[:] = part
            if np.isnan(row).any():
                seconds = (first + np.isnan(row).argmax()) / rate
                raise InputError(
                    f"{label} has a gap {seconds:g} s in, at {start + seconds}. Choose a stretch "
                    "without it, by --start and --duration."
                )
        return block

    return Recording(
        name=str(paths[0]) + (f" and {len(paths) - 1} more" if paths[1:] else ""),
        kind=SUFFIXES[paths[0].suffix.lower()],
        fetch=fetch,
        channels=range(len(pieces)),
        num_samples=min(max(at + len(part) for at, part in parts) for parts in pieces.values()),
        sample_rate=rate,
        start_time=start.datetime.replace(tzinfo=UTC),
        labels=tuple(pieces),
        warnings=tuple(dict.fromkeys(notes)),
    )


def _traces(obspy: Any, path: Path, notes: list[str]) -> Any:
    # Given a name, ObsPy would expand wildcards; given no format, it would try unpickling.
    kind = SUFFIXES[path.suffix.lower()]
    options = {"round_sampling_interval": False} if kind == "SAC" else {}
    with reading(path, kind), path.open("rb") as file, warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", UserWarning)
        traces = obspy.read(file, format=kind, check_compression=False, **options)
        if not traces:
            raise EOFError("it holds no whole record")
    notes.extend(f"{path}: {x.message}" for x in said if issubclass(x.category, UserWarning))
    if kind == "MSEED" and path.stat().st_size % min(x.stats.mseed.record_length for x in traces):
        notes.append(f"{path} is truncated: its last record is incomplete, and is left out.")
    for trace in traces:
        trace.stats.station = trace.stats.station or path.stem
    return traces


def _common_rate(traces: list[Any]) -> float:
    rate = traces[0].stats.sampling_rate
    for trace in traces:
        if abs(trace.stats.sampling_rate / rate - 1) > 1e-7:
            raise InputError(
                f"The sample rates differ: {traces[0].id} has {rate:.9g} Hz and {trace.id} "
                f"{trace.stats.sampling_rate:.9g} Hz."
            )
    return float(rate)


def _on_clock(trace: Any, start: Any, notes: list[str]) -> tuple[int, np.ndarray]:
    """A trace's samples at whole steps from `start`, and the step of the first."""
    rate = trace.stats.sampling_rate
    at = (trace.stats.starttime - start) * rate
    if abs(at - round(at)) < _SAME_INSTANT_SAMPLES or len(trace) < 2:
        return round(at), trace.data
    notes.append(
        f"{trace.id} was sampled between the other channels' samples, and is interpolated."
    )
    at, mean = int(np.ceil(at)), trace.data.mean()
    trace.data = trace.data - mean
    trace.interpolate(rate, "lanczos", starttime=start + at / rate, a=_LANCZOS_WIDTH)
    return at, trace.data + mean
