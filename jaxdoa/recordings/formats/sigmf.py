"""SigMF recordings, collections and archives.

The sigmf library is not used. As of 1.14 it finds one recording in an archive, rounds samples to
single precision, and passes over `core:offset` and every header but the first.
"""

import hashlib
import tarfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from datetime import timedelta
from itertools import accumulate, pairwise
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.formats import Hints, existing_file, reading
from jaxdoa.recordings.formats.raw import Interleaved
from jaxdoa.recordings.formats.sigmf_metadata import Capture, Collection, Metadata, parse
from jaxdoa.recordings.joining import by_number
from jaxdoa.recordings.recording import BLOCK_ELEMENTS, Recording
from jaxdoa.recordings.stamps import Stamp

_META, _DATA, _COLLECTION = ".sigmf-meta", ".sigmf-data", ".sigmf-collection"


class _File(NamedTuple):
    """On its own, or inside an archive."""

    name: str
    path: Path
    offset: int
    size: int

    def content(self) -> bytes:
        return np.fromfile(self.path, np.uint8, self.size, offset=self.offset).tobytes()

    def verify(self, sha512: str | None, source: str) -> None:
        if not sha512:
            return
        found = hashlib.sha512()
        for at in range(0, self.size, BLOCK_ELEMENTS):
            size = min(BLOCK_ELEMENTS, self.size - at)
            found.update(self._replace(offset=self.offset + at, size=size).content())
        if found.hexdigest() != sha512.lower():
            raise InputError(
                f"{self.name} is cut short or changed: its hash does not match that in {source}."
            )


_Find = Callable[[str], _File]


def read(path: Path, hints: Hints) -> list[Recording]:
    """Each recording that the file describes. A checksum, if there is one, is verified."""
    with reading(path, "SigMF"):
        if path.suffix.lower() == ".sigmf":
            find, names = _archive(path)
        else:
            find = lambda name: _on_disk(path.parent / name)  # noqa: E731
            names = [path.stem + _META if path.suffix.lower() == _DATA else path.name]
        collections = [name for name in names if name.lower().endswith(_COLLECTION)]
        if collections:
            names = _members(collections[0], find, names)
        return [_recording(name, find, hints.sample_rate) for name in names]


def described(path: Path) -> list[Path]:
    """The other files that are read through this one."""
    with reading(path, "SigMF"):
        if path.suffix.lower() == _META:
            whole = parse(Metadata, path.read_bytes(), str(path)).whole
            return [path.parent / (whole.dataset or path.stem + _DATA)]
        streams = parse(Collection, path.read_bytes(), str(path)).collection.streams
    members = [existing_file(path.parent / (stream.name + _META)) for stream in streams]
    return members + [dataset for member in members for dataset in described(member)]


def _on_disk(path: Path) -> _File:
    return _File(str(path), path, 0, existing_file(path).stat().st_size)


def _archive(path: Path) -> tuple[_Find, list[str]]:
    """The means to find a member, which is read where it lies, and the names of the metadata."""
    with tarfile.open(path, "r:") as archive:
        members = {str(PurePosixPath(x.name)): x for x in archive if x.isfile()}

    def find(name: str) -> _File:
        if name not in members:
            raise InputError(f"There is no file {name} in {path}.")
        if members[name].issparse():
            raise InputError(f"{name} is stored sparse in {path}. Extract it first.")
        return _File(f"{path}/{name}", path, members[name].offset_data, members[name].size)

    # The tar of macOS adds a "._" twin of each file.
    names = [x for x in members if x.endswith((_META, _COLLECTION)) and "/._" not in f"/{x}"]
    if not names:
        raise InputError(f"The archive {path} holds no {_META} file.")
    return find, sorted(names, key=by_number)


def _members(name: str, find: _Find, names: list[str]) -> list[str]:
    """A collection gives base names, and in an archive they may be in any folder."""
    file, members = find(name), []
    for stream in parse(Collection, file.content(), file.name).collection.streams:
        base = stream.name + _META
        matches = [x for x in names if f"/{x}".endswith(f"/{base}")] or [base]
        if len(matches) > 1 or matches[0] in members:
            raise InputError(f"{file.name} does not tell its recordings apart by {stream.name!r}.")
        find(matches[0]).verify(stream.hash, file.name)
        members += matches
    return members


def _recording(name: str, find: _Find, given_rate: float | None) -> Recording:
    file = find(name)
    metadata = parse(Metadata, file.content(), file.name)
    whole, beside = metadata.whole, PurePosixPath(name)
    if whole.metadata_only and not whole.dataset:
        raise InputError(f"{file.name} is metadata only: it comes without samples.")
    dataset = find(str(beside.parent / (whole.dataset or beside.stem + _DATA)))
    dataset.verify(whole.sha512, file.name)
    samples = Interleaved(whole.datatype, whole.num_channels)
    captures = _captures(metadata, file.name)
    headers = list(accumulate(capture.header_bytes for capture in captures))
    total = samples.length(dataset.name, dataset.size - headers[-1] - whole.trailing_bytes)
    ends = [x.sample_start + x.sample_count - whole.offset for x in metadata.annotations]
    if total < (needed := max([captures[-1].sample_start, *ends])):
        raise InputError(
            f"{dataset.name} is cut short: it has {max(total, 0)} samples, and {file.name} "
            f"describes {needed}."
        )
    edges = [*(capture.sample_start for capture in captures), total]
    used, warnings = _without_calibration(captures, file.name)
    begin, end = edges[used.start], edges[used.stop]
    stamp = _stamp(captures[used], given_rate or whole.sample_rate, file.name)
    carrier = _carrier(captures[used], file.name)
    if not samples.is_complex:
        if any(capture.phase_offset for capture in captures):
            raise InputError(f"{file.name} has a spatial:phase_offset, but its samples are real.")
        if carrier:
            warnings.append(
                f"{file.name} holds real samples, so its core:frequency, {carrier:.10g} Hz, is not "
                "added to their frequencies."
            )

    def fetch(first: int, last: int) -> np.ndarray:
        first, last, blocks = first + begin, last + begin, []
        with reading(dataset.path, "SigMF"):
            for n in range(bisect_right(edges, first) - 1, bisect_left(edges, last)):
                at, phase = max(first, edges[n]), np.deg2rad(captures[n].phase_offset)
                offset = dataset.offset + headers[n] + at * samples.width
                block = samples.read(dataset.path, offset, min(last, edges[n + 1]) - at)
                blocks.append(block * complex(np.exp(-1j * phase)) if phase else block)
        return np.concatenate(blocks or [samples.read(dataset.path, 0, 0)], axis=1)

    return Recording(
        name=file.name,
        kind=f"SigMF, {whole.datatype}",
        fetch=fetch,
        channels=range(whole.num_channels),
        num_samples=end - begin,
        sample_rate=whole.sample_rate or np.nan,
        is_complex=samples.is_complex,
        carrier=carrier if samples.is_complex else None,
        start_time=stamp.time,
        warnings=tuple(warnings),
        stamp=stamp._replace(channel=whole.channel_index),
    )


def _captures(metadata: Metadata, name: str) -> list[Capture]:
    """From the dataset's first sample on, and counted from it, each with its global index."""
    offset, captures = metadata.whole.offset, metadata.captures or [Capture.model_validate({})]
    if any(a.sample_start > b.sample_start for a, b in pairwise(captures)):
        raise InputError(f"The captures of {name} are not in order of core:sample_start.")
    # Indices should include the offset. One below it shows that this writer's do not.
    origin = offset if captures[0].sample_start >= offset else 0
    lead = offset
    for capture in captures:
        capture.sample_start -= origin
        if capture.global_index is None:
            capture.global_index = capture.sample_start + lead
        lead = capture.global_index - capture.sample_start
    first = captures[0]
    if not first.sample_start:
        return captures
    count = (first.global_index or 0) - first.sample_start
    before = {"sample_start": 0, "header_bytes": 0, "global_index": count, "stamp": Stamp()}
    return [first.model_copy(update=before), *captures]


def _without_calibration(captures: list[Capture], name: str) -> tuple[slice, list[str]]:
    """A calibration signal at either end would be taken for a source."""
    plain = [n for n, capture in enumerate(captures) if capture.calibration is None]
    if len(plain) in (0, len(captures)):
        return slice(0, len(captures)), []
    for before, after in pairwise(plain):
        if after > before + 1:
            at = captures[before + 1].sample_start
            raise InputError(f"{name} has a calibration signal at sample {at}. Split it there.")
    note = f"The captures of {name} that are marked spatial:calibration are left out."
    return slice(plain[0], plain[-1] + 1), [note]


def _carrier(captures: list[Capture], name: str) -> float | None:
    tuned = [capture for capture in captures if capture.frequency is not None]
    for before, after in pairwise(tuned):
        if before.frequency != after.frequency:
            raise InputError(f"{name} is retuned at sample {after.sample_start}. Split it there.")
    return tuned[0].frequency if tuned else None


def _stamp(captures: list[Capture], rate: float | None, name: str) -> Stamp:
    """Of the first sample, if both the count and the times show that none was lost after it."""
    first = captures[0]
    timed = next((capture for capture in captures if capture.stamp.time), first)
    for capture in captures:
        at = capture.sample_start
        is_lost = capture.global_index != (first.global_index or 0) + at - first.sample_start
        since = at - timed.sample_start
        if is_lost or (rate and capture.stamp.lateness(timed.stamp, since, rate, slack=1)):
            raise InputError(f"{name} has a gap at sample {at}. Split it there.")
    earlier = timedelta(seconds=(timed.sample_start - first.sample_start) / (rate or np.inf))
    time = timed.stamp.time and timed.stamp.time - earlier
    return timed.stamp._replace(time=time, counter=first.global_index)
