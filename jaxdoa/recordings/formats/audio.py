"""WAV, RF64, W64, FLAC, AIFF and CAF, through libsndfile."""

import io
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import soundfile

from jaxdoa.recordings.formats import Hints, reading
from jaxdoa.recordings.recording import Recording

_BYTES = {"PCM_U8": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
# libsndfile shortens a file whose header promises too much, and says so only in its log.
_PROMISED_SIZE = re.compile(r"^ *(?:data|SSND|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.M)


def read(path: Path, hints: Hints) -> Recording:
    """Integers are scaled so that full scale is 1."""
    with reading(path, "audio"):
        info = soundfile.info(path)
    dtype = "float64" if info.subtype in ("PCM_32", "DOUBLE") else "float32"
    length, warnings = info.frames, []
    sizes = _PROMISED_SIZE.findall(info.extra_info)
    is_truncated = any(int(promised) > int(found) + 8 for promised, found in sizes)
    offset = _start_of_understated_samples(path) if info.subtype in _BYTES else None
    if offset is not None:
        length = (path.stat().st_size - offset) // (_BYTES[info.subtype] * info.channels)
    if length > info.frames:
        warnings.append(
            f"The header of {path} counts {info.frames} samples, but {length} follow it, as after "
            "a crash or past 4 GB. All of them are read."
        )
    elif is_truncated:
        warnings.append(
            f"{path} is truncated: it is shorter than its header says. The {length} samples that "
            "it holds are read."
        )

    def fetch(first: int, last: int) -> np.ndarray:
        with reading(path, "audio"):
            if offset is not None:
                return _read_past_header(path, info, offset, first, last, dtype)
            block = soundfile.read(path, start=first, stop=last, dtype=dtype, always_2d=True)[0]
            if len(block) < last - first:
                raise EOFError(f"it ends at sample {first + len(block)} of {length}")
            return block.T

    return Recording(
        name=str(path),
        kind=f"{info.format}, {info.subtype_info}",
        fetch=fetch,
        channels=range(info.channels),
        num_samples=length,
        sample_rate=float(info.samplerate),
        is_truncated=is_truncated,
        warnings=tuple(warnings),
    )


def _start_of_understated_samples(path: Path) -> int | None:
    """Where a WAV file's samples begin, if they run on past the end that its header gives."""
    end = path.stat().st_size
    with path.open("rb") as file:
        if file.read(12)[:4] not in (b"RIFF", b"RF64"):
            return None
        long_size = None
        while (chunk := _next_chunk(file))[0] != b"data":
            name, size = chunk
            if len(name) < 4:
                return None
            following = file.tell() + size + size % 2
            if name == b"ds64":
                long_size = _integer(file.read(16)[8:])
            file.seek(following)
        offset, size = file.tell(), chunk[1] if long_size is None else long_size
        # Some writers leave out the byte that pads a chunk to an even length.
        for padding in {0, size % 2}:
            if offset + size + padding + 8 > end:
                return None
            file.seek(offset + size + padding)
            name, after = _next_chunk(file)
            is_chunk = re.fullmatch(rb"[ -~]{4}", name) and file.tell() + after <= end
            if is_chunk or name.startswith((b"ID3", b"TAG")):
                return None
        return offset


def _next_chunk(file: BinaryIO) -> tuple[bytes, int]:
    return file.read(4), _integer(file.read(4))


def _integer(stored: bytes) -> int:
    return int.from_bytes(stored, "little")


def _read_past_header(
    path: Path, info: Any, offset: int, first: int, last: int, dtype: str
) -> np.ndarray:
    width = _BYTES[info.subtype] * info.channels
    with path.open("rb") as file:
        file.seek(offset + first * width)
        stored = io.BytesIO(file.read((last - first) * width))
    layout = {"samplerate": info.samplerate, "channels": info.channels, "subtype": info.subtype}
    block, _ = soundfile.read(
        stored, dtype=dtype, always_2d=True, format="RAW", endian="LITTLE", **layout
    )
    return block.T
