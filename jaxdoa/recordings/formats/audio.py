"""WAV, RF64, W64, FLAC, AIFF and CAF, through libsndfile."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from jaxdoa.recordings.formats import Hints, reading
from jaxdoa.recordings.formats.chunks import Header, read_header
from jaxdoa.recordings.recording import BLOCK_ELEMENTS, Recording
from jaxdoa.recordings.stamps import Stamp

_BYTES = {"PCM_U8": 1, "PCM_S8": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
_UNKNOWN_LENGTH = 2**63 - 1


class _SequentialFile(soundfile.SoundFile):
    """soundfile seeks after each read, which fails at the end of a FLAC of unknown length."""

    def seekable(self) -> bool:
        return False


def read(path: Path, hints: Hints) -> Recording:
    """Integers are scaled so that full scale is 1."""
    with reading(path, "audio"):
        header = read_header(path)
        info = _info(path, header)
        length = _counted(path) if info.frames == _UNKNOWN_LENGTH else info.frames
    dtype = "float64" if info.subtype in ("PCM_32", "DOUBLE") else "float32"
    width, is_truncated, warnings = _BYTES.get(info.subtype, 0) * info.channels, False, []
    if header:
        present = path.stat().st_size - header.offset
        stated = present if header.size is None else header.size
        is_truncated = stated > present
        # libsndfile takes the chunks that follow a W64's samples for more of them.
        if width:
            length = max(stated if header.is_closed and stated < present else present, 0) // width
        if is_truncated:
            warnings.append(
                f"{path} is truncated: it is shorter than its header says. The {length} samples "
                "that it holds are read."
            )
        elif width and length > stated // width:
            warnings.append(
                f"The header of {path} counts {stated // width} samples, but {length} follow it, "
                "as after a crash or past 4 GB. All of them are read."
            )

    def fetch(first: int, last: int) -> np.ndarray:
        with reading(path, "audio"):
            if header and length > info.frames:
                return _read_bare(path, header, info, first * width, last * width, dtype)
            with _SequentialFile(path) as file:
                if 0 < first < last:
                    file.seek(first)
                block = file.read(last - first, dtype, always_2d=True)
            if len(block) < last - first:
                raise EOFError(f"it ends at sample {first + len(block)} of {length}")
            return block.T

    return Recording(
        name=str(path),
        kind=f"{info.format}, {info.subtype_info}",
        fetch=fetch,
        channels=range(info.channels),
        num_samples=length,
        sample_rate=float((header and header.sample_rate) or info.samplerate),
        is_truncated=is_truncated,
        warnings=tuple(warnings),
        stamp=header.stamp if header else Stamp(),
    )


def _info(path: Path, header: Header | None) -> Any:
    with path.open("rb") as file:
        is_caf = file.read(4) == b"caff"
        end = path.stat().st_size
        if header and is_caf and (header.size is None or header.offset + header.size > end):
            # libsndfile refuses an unfinished CAF, so it is shown the header of an empty one.
            head = b"caff" + file.read(header.offset - 16) + (4).to_bytes(8, "big") + bytes(4)
            return soundfile.info(io.BytesIO(head))
    return soundfile.info(path)


def _counted(path: Path) -> int:
    """The length of a FLAC that was written as a stream is known only by decoding it."""
    with _SequentialFile(path) as file:
        return sum(iter(lambda: len(file.read(BLOCK_ELEMENTS // file.channels, "int16")), 0))


def _read_bare(
    path: Path, header: Header, info: Any, first: int, last: int, dtype: str
) -> np.ndarray:
    """Bytes `first` up to `last` of the samples, decoded without the header that miscounts them."""
    with path.open("rb") as file:
        file.seek(header.offset + first)
        stored = io.BytesIO(file.read(last - first))
    endian = header.order.upper() if info.endian == "FILE" else info.endian
    layout = {"samplerate": info.samplerate, "channels": info.channels, "subtype": info.subtype}
    block, _ = soundfile.read(
        stored, dtype=dtype, always_2d=True, format="RAW", endian=endian, **layout
    )
    return block.T
