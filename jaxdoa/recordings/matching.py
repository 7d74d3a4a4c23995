"""Gives each channel of a recording the position of its sensor."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.geometry import geometry_of, listed_sensors
from jaxdoa.recordings.opening import Paths, open_recording
from jaxdoa.recordings.recording import Recording
from jaxdoa.recordings.tables.labels import numbering
from jaxdoa.recordings.tables.sensors import Sensors


class _Code(NamedTuple):
    """A seismic name. The parts that it leaves out are None."""

    network: str | None
    station: str
    location: str | None = None
    channel: str | None = None

    @classmethod
    def of(cls, name: str) -> "_Code":
        parts = name.casefold().split(".", 3)
        return cls(None, *parts) if len(parts) == 1 else cls(*parts)


def open_array(
    paths: Paths, geometry: str | Path, *, channels: Sequence[int] | None = None, **options: Any
) -> tuple[Recording, Float[np.ndarray, "n 3"]]:
    """A recording, and the position in metres of each of its channels.

    They are matched by name if both sides have names, and otherwise in order. The recording's
    `geometry_note` says what was read. With `channels`, only those are used. The geometry then has
    a row for every channel in the files, or for each one chosen. `options` are those of
    `open_recording`.
    """
    sensors = listed_sensors(geometry)
    whole = open_recording(paths, num_channels=len(sensors.places), **options)
    chosen = whole if channels is None else whole.select(channels)
    rows, warnings = _rows(sensors, chosen, lists_all=len(sensors.places) == whole.num_channels)
    if sensors.names and chosen.labels:
        sensors = sensors._replace(order="matched to the channels by name")
    used = geometry_of(sensors, str(geometry), rows)
    chosen = replace(chosen, geometry_note=used.summary, warnings=(*chosen.warnings, *warnings))
    return chosen, used.positions


def origin_of(recording: Recording, geometry: str | Path) -> tuple[float, float] | None:
    """The latitude and longitude of x = y = 0, in the positions that `open_array` gave with it."""
    sensors = listed_sensors(geometry)
    rows, _ = _rows(sensors, recording, lists_all=len(sensors.places) > recording.num_channels)
    return geometry_of(sensors, str(geometry), rows).origin


def _rows(sensors: Sensors, recording: Recording, lists_all: bool) -> tuple[list[int], list[str]]:
    """Each channel's row, and any warnings. `lists_all` if channels left out have rows too."""
    if sensors.names and recording.labels:
        return _rows_by_name(sensors, recording)
    count, channels = len(sensors.places), list(recording.channels)
    if not lists_all and count != len(channels):
        raise InputError(
            f"The geometry has {count} positions, but {recording.name} has {len(channels)} "
            "channels. To use some of them, give --channels."
        )
    if not sensors.numbers and (numbers := numbering(sensors.names)) != sorted(numbers):
        raise InputError(
            f"The geometry lists {', '.join(sensors.names[:4])}, ... out of the order of their "
            f"numbers, and {recording.name} names no channels. Give a table that has a column "
            "headed 'channel'."
        )
    if lists_all:
        return channels, []
    # Rows that bear the chosen channels' own numbers, from 0 or 1, follow them into any order.
    if any(sensors.numbers == tuple(n + base for n in sorted(channels)) for base in (0, 1)):
        return np.argsort(np.argsort(channels)).tolist(), []
    return list(range(count)), []


def _rows_by_name(sensors: Sensors, recording: Recording) -> tuple[list[int], list[str]]:
    codes, traces = list(map(_Code.of, sensors.names)), list(map(_Code.of, recording.labels))
    at_station, locations = defaultdict(list), defaultdict(set)
    for row, code in enumerate(codes):
        at_station[code.station].append(row)
    for trace in traces:
        locations[trace.station].add(trace.location)
    is_current = _is_current(sensors, recording)
    chosen, warnings = [], []
    for label, trace in zip(recording.labels, traces, strict=True):
        # Location codes often differ between data and metadata, but some arrays go by them alone.
        needs_location = len(locations[trace.station]) > 1
        rows = [
            row
            for row in at_station[trace.station]
            if not trace.network or codes[row].network in (None, "", trace.network)
            if not needs_location or codes[row].location in (None, trace.location)
        ]
        if not rows:
            listed = list(dict.fromkeys(sensors.names))
            raise InputError(
                f"The geometry has no position for {label}. It names {', '.join(listed[:4])}"
                f"{', ...' * (len(listed) > 4)}. Correct the names, or leave that channel out."
            )
        rank = {
            row: (
                codes[row].location == trace.location,
                is_current[row],
                codes[row].channel == trace.channel,
            )
            for row in rows
        }
        best = max(rank.values())
        was_there = best[1]
        # Outside its epochs, only a station that never moved can be placed.
        rows = [row for row in rows if rank[row] == best or not was_there]
        if (count := len(np.unique(sensors.places[rows], axis=0))) > 1:
            when = ", and none at the time of the recording" * (not was_there)
            raise InputError(f"The geometry has {count} positions for {label}, not one{when}.")
        if not was_there:
            warnings.append(f"The geometry places {label} only at other times than the recording.")
        chosen.append(rows[0])
    return chosen, warnings


def _is_current(sensors: Sensors, recording: Recording) -> list[bool]:
    """Whether each row's epoch takes in any of the recording."""
    if sensors.epochs is None or recording.start_time is None:
        return [True] * len(sensors.places)
    start, (begins, ends) = recording.start_time.timestamp(), sensors.epochs.T
    return ((begins < start + recording.duration) & (start < ends)).tolist()
