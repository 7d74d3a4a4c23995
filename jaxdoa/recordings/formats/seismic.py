"""miniSEED and SAC, through ObsPy. One trace, or several in turn, make a channel."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path
from typing import Any

import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.formats import import_extra, reading, sac
from jaxdoa.recordings.formats.components import one_component
from jaxdoa.recordings.recording import Recording

SUFFIXES = {".mseed": "MSEED", ".miniseed": "MSEED", ".ms": "MSEED", ".sac": "SAC"}
_SAME_INSTANT_SAMPLES = 0.01
_LANCZOS_WIDTH = 20
_MSEED_RESOLUTION_SECONDS = 1e-4


def read(paths: Sequence[Path], component: str | None) -> Recording:
    """The time that all channels share, with the channels in order of first appearance."""
    obspy = import_extra("obspy", "seismic", f"Reading {paths[0]}")
    notes: list[str] = []
    found = [trace for path in paths for trace in _traces(obspy, path, notes)]
    if not found:
        raise InputError(f"{paths[0]} holds no samples.")
    chosen, remarks = one_component(found, component)
    notes += remarks
    rate = _common_rate(chosen)
    by_label: dict[str, list[Any]] = {}
    for trace in chosen:
        by_label.setdefault(trace.id, []).append(trace)
    starts = [min(trace.stats.starttime for trace in traces) for traces in by_label.values()]
    ends = [max(trace.stats.endtime for trace in traces) for traces in by_label.values()]
    start = max(starts)
    if min(ends) <= start:
        raise InputError(f"The channels share no time: one starts at {start}, after another ends.")
    if max(start - min(starts), max(ends) - min(ends)) * rate > 1:
        notes.append(f"The channels cover different times. All hold {start} to {min(ends)}.")
    pieces = {
        label: [_on_clock(*run, start, notes) for run in _runs(traces)]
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

    is_undated = any("is_undated" in trace.stats for trace in chosen)
    return Recording(
        name=str(paths[0]) + (f" and {len(paths) - 1} more" if paths[1:] else ""),
        kind=SUFFIXES[paths[0].suffix.lower()],
        fetch=fetch,
        channels=range(len(pieces)),
        num_samples=min(max(at + len(part) for at, part in parts) for parts in pieces.values()),
        sample_rate=rate,
        start_time=None if is_undated else start.datetime.replace(tzinfo=UTC),
        labels=tuple(pieces),
        warnings=tuple(dict.fromkeys(notes)),
    )


def _traces(obspy: Any, path: Path, notes: list[str]) -> Any:
    # Given a name, ObsPy would expand wildcards; given no format, it would try unpickling.
    kind = SUFFIXES[path.suffix.lower()]
    options = {"round_sampling_interval": False, "fsize": False} if kind == "SAC" else {}
    with reading(path, kind), path.open("rb") as file, warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", UserWarning)
        if file.peek(3).startswith(b"MS\x03"):
            raise InputError(f"{path} is miniSEED 3, and ObsPy reads only version 2.")
        with _callbacks_heard():
            traces = obspy.read(file, format=kind, check_compression=False, **options)
        if not traces:
            raise EOFError("it holds no whole record")
        if kind == "SAC":
            sac.retime(traces[0], path)
    notes.extend(f"{path}: {x.message}" for x in said if issubclass(x.category, UserWarning))
    if kind == "MSEED" and path.stat().st_size % min(x.stats.mseed.record_length for x in traces):
        notes.append(f"{path} is truncated: its last record is incomplete, and is left out.")
    for trace in traces:
        trace.stats.station = trace.stats.station or path.stem
    # A station's log is text, with no rate.
    return [x for x in traces if len(x) and x.stats.sampling_rate and x.data.dtype.kind in "iuf"]


@contextmanager
def _callbacks_heard() -> Iterator[None]:
    """ObsPy loses a complaint of libmseed's that is not text, and Python prints a traceback."""
    lost: list[Any] = []
    hook, sys.unraisablehook = sys.unraisablehook, lost.append
    try:
        yield
    finally:
        sys.unraisablehook = hook
    if any(x.exc_type is UnicodeDecodeError for x in lost):
        raise ValueError("the header of a record is garbled")


def _common_rate(traces: list[Any]) -> float:
    rate = traces[0].stats.sampling_rate
    for trace in traces:
        if abs(trace.stats.sampling_rate / rate - 1) > 1e-7:
            raise InputError(
                f"The sample rates differ: {traces[0].id} has {rate:.9g} Hz and {trace.id} "
                f"{trace.stats.sampling_rate:.9g} Hz. --component chooses among channels."
            )
    return float(rate)


def _runs(traces: list[Any]) -> list[tuple[Any, np.ndarray]]:
    """A channel's unbroken stretches, each as its first trace and all of its samples."""
    runs: list[tuple[Any, list[np.ndarray]]] = []
    length = 0
    for trace in sorted(traces, key=lambda trace: trace.stats.starttime):
        rest = _continuation(trace, runs[-1][0], runs[-1][1][-1], length) if runs else None
        if rest is None:
            runs.append((trace, [trace.data]))
            length = len(trace)
        elif len(rest):
            runs[-1][1].append(rest)
            length += len(rest)
    return [(first, np.concatenate(parts) if parts[1:] else parts[0]) for first, parts in runs]


def _continuation(trace: Any, first: Any, tail: np.ndarray, length: int) -> np.ndarray | None:
    """What the trace adds to a run that ends in `tail`, if it carries on in step with it."""
    rate = first.stats.sampling_rate
    at = (trace.stats.starttime - first.stats.starttime) * rate
    doubt = sum(x.stats.get("resolution", _MSEED_RESOLUTION_SECONDS / 2) for x in (trace, first))
    repeated = length - round(at)
    if abs(at - round(at)) > _SAME_INSTANT_SAMPLES + doubt * rate or not 0 <= repeated <= len(tail):
        return None
    is_same = np.array_equal(tail[len(tail) - repeated :][: len(trace)], trace.data[:repeated])
    return trace.data[repeated:] if is_same else None


def _on_clock(
    trace: Any, samples: np.ndarray, start: Any, notes: list[str]
) -> tuple[int, np.ndarray]:
    """The run that `trace` begins, at whole steps from `start`, and the step of its first."""
    at = (trace.stats.starttime - start) * trace.stats.sampling_rate
    shift = round(at) - at
    if abs(shift) < _SAME_INSTANT_SAMPLES or len(samples) < 2:
        return round(at), samples
    from obspy.signal.interpolation import lanczos_interpolation

    notes.append(
        f"{trace.id} was sampled between the other channels' samples, and is interpolated."
    )
    # The ends are continued, so that no sample is lost where two runs meet.
    mean, width = samples.mean(dtype=float), _LANCZOS_WIDTH
    padded = np.pad(samples - mean, width, "reflect", reflect_type="odd")
    return round(at), mean + lanczos_interpolation(padded, -width, 1, shift, 1, len(samples), width)
