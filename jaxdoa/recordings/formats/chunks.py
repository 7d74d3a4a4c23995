"""What libsndfile does not pass on from the header of a WAV, RF64, W64, AIFF or CAF file."""

import math
import re
import struct
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from jaxdoa.recordings.stamps import Stamp

# A `bext` time is in whole seconds, and is the file's creation, which may be a tick off its start.
_BEXT_RESOLUTION_SECONDS = 2.0
_DAY_SECONDS = 86400


class _Container(NamedTuple):
    first: int
    """Where the chunks begin."""
    order: Literal["little", "big"]
    name_bytes: int = 4
    size_bytes: int = 4
    alignment: int = 2
    counted: int = 0
    """Bytes of a chunk's own heading that its size includes."""


_CONTAINERS = {
    b"RIFF": _Container(12, "little"),
    b"RF64": _Container(12, "little"),
    b"RIFX": _Container(12, "big"),
    b"FORM": _Container(12, "big"),
    b"caff": _Container(8, "big", size_bytes=8),
    b"riff": _Container(40, "little", name_bytes=16, size_bytes=8, alignment=8, counted=24),
}


class _Chunk(NamedTuple):
    start: int
    size: int | None
    """None where a writer that could not seek back has left all ones."""


class Header(NamedTuple):
    offset: int
    """Of the first sample, in bytes."""
    size: int | None
    """Of the samples in bytes, if it is stated."""
    is_closed: bool
    """Whether what follows that size is known not to be samples."""
    order: str
    sample_rate: float | None
    """Where the format has fractions of a hertz."""
    stamp: Stamp


def read_header(path: Path) -> Header | None:
    """None for a format without chunks."""
    with path.open("rb") as file:
        container = _CONTAINERS.get(file.read(4))
        chunks = _chunks(file, container, path.stat().st_size) if container else {}
        name = b"SSND" if b"SSND" in chunks else b"data"
        if container is None or name not in chunks:
            return None

        def fields(name: bytes, layout: str) -> tuple:
            file.seek(chunks[name].start)
            return struct.unpack(layout, file.read(struct.calcsize(layout)))

        (start, size), skipped, rate, stamp = chunks[name], 0, None, Stamp()
        if name == b"SSND":
            skipped = 8 + fields(name, ">I")[0]
            exponent, mantissa = fields(b"COMM", ">8xHQ")  # An 80-bit float.
            rate = math.ldexp(mantissa, exponent - 16383 - 63)
        elif container is _CONTAINERS[b"caff"]:
            skipped, rate = 4, fields(b"desc", ">d")[0]
        elif b"bext" in chunks and container.order == "little":
            with suppress(struct.error):
                stamp = _broadcast_stamp(*fields(b"bext", "<320x18sQ"), *fields(b"fmt ", "<4xI"))
        file.seek(start + (size or 0))
        after = file.read(8 + container.alignment)
    is_tag = after.lstrip(b"\0").startswith((b"ID3", b"TAG"))
    is_closed = name != next(reversed(chunks)) or is_tag or len(after) < 8 + container.alignment
    size = None if size is None else max(size - skipped, 0)
    return Header(start + skipped, size, is_closed, container.order, rate, stamp)


def _chunks(file: BinaryIO, container: _Container, end: int) -> dict[bytes, _Chunk]:
    """The first of each name, as far as they follow one another."""
    chunks: dict[bytes, _Chunk] = {}
    places = [container.first]
    while places:
        file.seek(places.pop(0))
        name, stated = file.read(container.name_bytes)[:4], file.read(container.size_bytes)
        start = file.tell()
        size = max(int.from_bytes(stated, container.order) - container.counted, 0)
        is_samples = name in (b"data", b"SSND") and name not in chunks
        if is_samples and b"ds64" in chunks:
            file.seek(chunks[b"ds64"].start + 8)
            size = int.from_bytes(stated := file.read(8), "little")
        if is_samples and not stated.strip(b"\xff"):
            return chunks | {name: _Chunk(start, None)}
        if is_samples or (re.fullmatch(rb"[ -~]{4}", name) and start + size <= end):
            chunks.setdefault(name, _Chunk(start, size))
            # Some writers leave out the padding, and libsndfile pads CAF, which has none.
            places = [
                x for x in (start + size + -size % container.alignment, start + size) if x < end
            ]
    return chunks


def _broadcast_stamp(origination: bytes, since_midnight: int, rate: int) -> Stamp:
    """EBU Tech 3285 lets any character part the numbers of the date and time, and has no zone."""
    time = None
    with suppress(ValueError):
        digits = re.sub(rb"\D", b"", origination).decode()
        time = datetime.strptime(digits, "%Y%m%d%H%M%S") if len(digits) == 14 else None
    return Stamp(time, _BEXT_RESOLUTION_SECONDS, since_midnight, _DAY_SECONDS * rate)
