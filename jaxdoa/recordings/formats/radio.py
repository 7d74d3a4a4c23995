"""SigMF, and raw samples with no header."""

import warnings
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from jaxdoa.core.errors import InputError, unknown_name
from jaxdoa.recordings.formats import Hints, import_extra, reading
from jaxdoa.recordings.recording import Recording

_PARTS = {"f64": "<f8", "f32": "<f4", "i32": "<i4", "i16": "<i2", "i8": "i1", "u8": "u1"}
RAW_FORMATS = [kind + part for kind in "cr" for part in _PARTS]
RAW_SUFFIXES = {f".c{part}": f"c{part}" for part in _PARTS} | {
    ".cfile": "cf32",
    ".fc32": "cf32",
    ".cs16": "ci16",
    ".sc16": "ci16",
    ".cs8": "ci8",
}


def read_raw(path: Path, hints: Hints) -> Recording:
    """Little-endian, with the channels interleaved. Integers are scaled to a full scale of 1."""
    name = hints.raw_format or RAW_SUFFIXES[path.suffix.lower()]
    if name not in RAW_FORMATS:
        raise unknown_name("raw format", name, RAW_FORMATS)
    part, is_complex = np.dtype(_PARTS[name[1:]]), name[0] == "c"
    num_channels = hints.num_channels or 1
    width = num_channels * (1 + is_complex)
    length, spare = divmod(path.stat().st_size, width * part.itemsize)
    if spare:
        raise InputError(
            f"{path} does not hold a whole number of {name} samples on {num_channels} channels: "
            f"{spare} bytes are left over. It is truncated, or has another format or count."
        )

    def fetch(first: int, last: int) -> np.ndarray:
        block = np.fromfile(
            path, part, (last - first) * width, offset=first * width * part.itemsize
        )
        if part.kind != "f":
            full_scale = 2 ** (8 * part.itemsize - 1)
            block = block.astype(np.result_type(part, np.float32))
            block = (block - (full_scale - 0.5) * (part.kind == "u")) / full_scale
        if is_complex:
            block = block.view(np.result_type(block.dtype, np.complex64))
        return block.reshape(-1, num_channels).T

    return Recording(
        str(path), f"raw {name}", fetch, range(num_channels), length, is_complex=is_complex
    )


def read_sigmf(path: Path, hints: Hints) -> Recording:
    """Integers are scaled to a full scale of 1. A checksum, if there is one, is verified."""
    sigmf = import_extra("sigmf", "radio", f"Reading {path}")
    with reading(path, "SigMF"), warnings.catch_warnings():
        # The library only warns of a dataset that is shorter than its description.
        warnings.filterwarnings("error", "Data source")
        # Hashing reads every sample, so it is done only against a checksum, or for an archive.
        is_archive = path.suffix.lower() == ".sigmf"
        file = sigmf.fromfile(path, skip_checksum=not is_archive)
        if file.get_global_field("core:sha512") and not is_archive:
            file.calculate_hash()
        rate = float(file.get_global_field("core:sample_rate", np.nan))
        captures = file.get_captures() or [{}]
        _check_continuous(path, captures, rate)
        carrier, start_time = captures[0].get("core:frequency"), _time(captures[0])

    def fetch(first: int, last: int) -> np.ndarray:
        with reading(path, "SigMF"):
            return file.read_samples(first, last - first).reshape(-1, file.num_channels).T

    return Recording(
        name=str(path),
        kind=f"SigMF, {file.get_global_field('core:datatype')}",
        fetch=fetch,
        channels=range(file.num_channels),
        num_samples=file.sample_count,
        sample_rate=rate,
        is_complex=file.is_complex_data,
        carrier=float(carrier) if file.is_complex_data and carrier is not None else None,
        start_time=start_time,
    )


def _time(capture: dict[str, Any]) -> datetime | None:
    if "core:datetime" not in capture:
        return None
    time = datetime.fromisoformat(capture["core:datetime"])
    return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)


def _check_continuous(path: Path, captures: list[dict[str, Any]], rate: float) -> None:
    first, began = captures[0], _time(captures[0])
    for capture in captures[1:]:
        at = capture["core:sample_start"]
        elapsed, time = at - first["core:sample_start"], _time(capture)
        if capture.get("core:frequency", first.get("core:frequency")) != first.get(
            "core:frequency"
        ):
            raise InputError(f"{path} is retuned at sample {at}. Split it there.")
        counted = capture.get("core:global_index", at) - first.get(
            "core:global_index", at - elapsed
        )
        late = (time - began).total_seconds() - elapsed / rate if time and began else 0.0
        lost = "core:global_index" in capture and counted != elapsed
        if lost or abs(late) > 1 / rate + 1e-6 or capture.get("core:header_bytes"):
            raise InputError(f"{path} has a gap at sample {at}. Split it there.")
