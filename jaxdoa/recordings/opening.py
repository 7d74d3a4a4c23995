"""Opens a recording in any format."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.formats import Hints, existing_file, matrices, raw, seismic
from jaxdoa.recordings.joining import by_number, join
from jaxdoa.recordings.recording import Recording, checked_positive
from jaxdoa.recordings.stamps import Stamp

Paths = str | Path | Sequence[str | Path]


def _read_audio(path: Path, hints: Hints) -> Recording:
    from jaxdoa.recordings.formats import audio

    return audio.read(path, hints)


def _sigmf() -> Any:
    from jaxdoa.recordings.formats import sigmf

    return sigmf


_READERS = {
    **dict.fromkeys((".wav", ".rf64", ".w64", ".flac", ".aif", ".aiff", ".caf"), _read_audio),
    ".mat": matrices.read_mat,
    ".npy": matrices.read_npy,
    ".npz": matrices.read_npz,
    **dict.fromkeys((".h5", ".hdf5"), matrices.read_hdf5),
    **dict.fromkeys(raw.SUFFIXES, raw.read),
}
_SIGMF_DESCRIPTIONS = (".sigmf-meta", ".sigmf-collection")
_SIGMF = (".sigmf", ".sigmf-data", *_SIGMF_DESCRIPTIONS)


def open_recording(
    paths: Paths,
    *,
    num_channels: int | None = None,
    sample_rate: float | None = None,
    carrier: float | None = None,
    start_time: datetime | str | None = None,
    variable: str | None = None,
    raw_format: str | None = None,
    component: str | None = None,
    ignore_clocks: bool = False,
) -> Recording:
    """Open one file, one file a channel, or a run of files in time.

    Args:
        paths: The file or files. A name's ending gives its format.
        num_channels: How many channels to expect, for a format that does not say.
        sample_rate: In Hz, where the file gives none or a rounded one.
        carrier: The frequency in Hz that complex samples were mixed down from.
        start_time: Of the first sample, with its time zone.
        variable: Which array of a MAT, HDF5 or NPZ file holds the samples.
        raw_format: The type of the samples in a file with no header, such as "cf32" or "ri16".
        component: The end of the code of the seismic traces to read, such as "N", "BHZ" or "*".
            Of several orientations, the vertical is read if this is not given.
        ignore_clocks: Join audio or SigMF files as they are given, whatever times and counts of
            samples they carry.
    """
    files, notes = _in_order(paths)
    if sample_rate is not None:
        checked_positive(sample_rate, "The sample rate")
    if raw_format is None and all(file.suffix.lower() in seismic.SUFFIXES for file in files):
        groups = [[seismic.read(files, component)]]
    elif component is not None:
        raise InputError(f"A component is for miniSEED and SAC files, and {files[0]} is neither.")
    else:
        each = 1 if num_channels == len(files) else num_channels
        groups = [_read(file, Hints(each, variable, raw_format, sample_rate)) for file in files]

    def joined(group: list[Recording]) -> Recording:
        if ignore_clocks:
            group = [replace(part, stamp=Stamp(channel=part.stamp.channel)) for part in group]
        return join([_completed(part, sample_rate, carrier) for part in group], num_channels)

    recording = join([joined(group) for group in groups], num_channels)
    return replace(
        recording,
        start_time=recording.start_time if start_time is None else _in_utc(start_time),
        warnings=(*notes, *recording.warnings),
    )


def _in_order(paths: Paths) -> tuple[list[Path], list[str]]:
    given = [existing_file(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    # A wildcard catches the files that a SigMF description stands for.
    descriptions = [x for x in given if x.suffix.lower() in _SIGMF_DESCRIPTIONS and given[1:]]
    described = {x.resolve() for file in descriptions for x in _sigmf().described(file)}
    files = [x for x in given if x.resolve() not in described]
    if not files:
        raise InputError("No file was given.")
    if len({file.resolve() for file in files}) < len(files):
        raise InputError("The same file is given twice.")
    ordered = sorted(files, key=by_number)
    if files == ordered or not _is_alphabetical(files):
        return files, []
    names = ", ".join(file.name for file in ordered[:3])
    return ordered, [f"The files were in alphabetical order, and are read by number: {names}, ..."]


def _is_alphabetical(files: list[Path]) -> bool:
    """As a shell sorts a wildcard, with 10 before 2. Most locales ignore the punctuation."""
    names = [str(file) for file in files]
    return names in (sorted(names), sorted(names, key=lambda x: re.sub(r"[\W_]", "", x).lower()))


def _read(path: Path, hints: Hints) -> list[Recording]:
    """Only a SigMF archive or collection holds more than one."""
    suffix = path.suffix.lower()
    if suffix in _SIGMF:
        return _sigmf().read(path, hints)
    if hints.raw_format is not None and _READERS.get(suffix, raw.read) is raw.read:
        return [raw.read(path, hints)]
    if suffix in seismic.SUFFIXES:
        raise InputError(f"{path} cannot be joined with files of another kind.")
    if suffix not in _READERS:
        raise InputError(
            f"The name {path} does not say its format. For samples with no header, give "
            f"--raw-format. Known endings: {' '.join([*_READERS, *_SIGMF, *seismic.SUFFIXES])}"
        )
    return [_READERS[suffix](path, hints)]


def _completed(part: Recording, sample_rate: float | None, carrier: float | None) -> Recording:
    """The file's own description, with what the user knows better."""
    if not part.num_samples:
        raise InputError(f"{part.name} holds no samples.")
    if sample_rate is None and np.isnan(part.sample_rate):
        raise InputError(f"{part.name} does not give its sample rate. Give it with --sample-rate.")
    rate = checked_positive(
        part.sample_rate if sample_rate is None else sample_rate, "The sample rate"
    )
    warnings = part.warnings
    # Audio headers hold whole numbers, so less than 1 Hz is only rounding.
    if abs(rate - part.sample_rate) >= 1:
        warnings += (f"{part.name} says {part.sample_rate:g} Hz, but is read at {rate:g} Hz.",)
    if carrier is not None and not part.is_complex:
        raise InputError(f"A carrier is for complex samples, and those of {part.name} are real.")
    if carrier:
        checked_positive(carrier, "The carrier")
    carrier = part.carrier if carrier is None else carrier
    return replace(part, sample_rate=rate, carrier=carrier, warnings=warnings)


def _in_utc(time: datetime | str) -> datetime:
    example = "such as 2024-05-01T09:30:00Z or 2024-05-01T01:30:00-08:00"
    try:
        time = datetime.fromisoformat(time) if isinstance(time, str) else time
    except ValueError as error:
        raise InputError(f"The start time {time!r} is not in ISO form, {example}.") from error
    if time.tzinfo is None:
        raise InputError(f"The start time needs a time zone, {example}.")
    return time.astimezone(UTC)
