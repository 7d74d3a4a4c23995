"""Reads an array's measured response: from a table, a NumPy archive or a SOFA file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdoa.core.angles import angles_of
from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import SensorArray
from jaxdoa.recordings.formats import existing_file, reading
from jaxdoa.recordings.tables.cells import LARGEST_FILE_BYTES, Table, read_table

_EXAMPLE = "angle,channel,real,imag"
_MEANINGS = {
    "angles": r"(angle|azimuth|az)( deg| degrees)?",
    "elevations": r"(elevation|el)( deg| degrees)?",
    "frequencies": r"(frequency|freq)( hz)?",
    "channel": r"channel|chan|ch|sensor",
    "real": r"real|re",
    "imag": r"imag|imaginary|im",
    "gain": r"gain|magnitude|amplitude",
    "gain_db": r"(gain|magnitude|amplitude) db",
    "phase": r"phase( deg| degrees)?",
    "note": r"(note|comment|remark)s?",
}
_KEYS = ("angles", "responses", "elevations", "frequencies")
_LARGEST_SOFA_VALUES = 2**24


def read_responses(
    path: str | Path, positions: Any = None, channels: Sequence[int] | None = None
) -> SensorArray:
    """`SensorArray.from_table` of a CSV table, a workbook, an `.npz` archive or a `.sofa` file.

    With `channels`, only those are kept. The file holds every channel, or just those.
    """
    path = existing_file(path)
    read = {".npz": _from_archive, ".sofa": _from_sofa}.get(path.suffix.lower(), _from_table)
    with reading(path, "a table of responses"):
        table = read(path)
        size = table["responses"].shape[-2]
    if channels is not None and (len(channels) != size or max(channels) < size):
        if max(channels) >= size:
            raise InputError(f"{path} has {size} sensors, so none for channel {max(channels)}.")
        table["responses"] = table["responses"][..., list(channels), :]
    try:
        return SensorArray.from_table(**table, positions=positions)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _from_archive(path: Path) -> dict[str, Any]:
    with np.load(path, allow_pickle=False) as archive:
        if not {*_KEYS[:2]} <= {*archive} <= {*_KEYS}:
            raise InputError(
                f"{path} must hold angles and responses, and may hold elevations and frequencies, "
                f"but has: {', '.join(archive)}."
            )
        return dict(archive)


def _from_sofa(path: Path) -> dict[str, Any]:
    """AES69: impulse responses (measurement, receiver, sample), from sources around a listener."""
    import h5py

    with h5py.File(path, "r") as file:
        if "Data.IR" not in file or file["Data.IR"].ndim != 3:
            raise InputError(f"{path} is not a SOFA file of impulse responses, with Data.IR.")
        if file["Data.IR"].size > _LARGEST_SOFA_VALUES:
            raise InputError(f"{path} holds over {_LARGEST_SOFA_VALUES} samples, the limit.")
        impulses, rates = file["Data.IR"][()], np.unique(file["Data.SamplingRate"])
        delays, sources = file["Data.Delay"][()], file["SourcePosition"][()]
        is_cartesian = np.asarray(file["SourcePosition"].attrs["Type"]).astype(str) == "cartesian"
        poses = (file[name][()] for name in ("ListenerPosition", "ListenerView") if name in file)
        is_usual = all(not pose[:, 1:].any() and not np.ptp(pose[:, 0]) for pose in poses)
        is_usual &= not file["ListenerPosition"][()].any()
    if not is_usual or len(sources) != len(impulses) or len(rates) > 1:
        raise InputError(
            f"{path} must have one sample rate, a listener at the origin who faces +x, and a "
            "source position for each measurement."
        )
    angles, elevations = angles_of(sources.T, np) if is_cartesian else sources.T[:2]
    cycles = np.fft.rfftfreq(impulses.shape[2])[1:]
    spectra = np.fft.rfft(impulses)[..., 1:] * np.exp(-2j * np.pi * delays[..., None] * cycles)
    return dict(zip(_KEYS, (angles, spectra.T, elevations, cycles * rates[0]), strict=True))


def _from_table(path: Path) -> dict[str, Any]:
    """A row for each direction, channel and frequency, in any order."""
    if path.stat().st_size > LARGEST_FILE_BYTES:
        raise InputError(f"{path} is over 64 MB. Save it as an .npz archive.")
    table = read_table(path, lambda cell: bool(_meaning(cell)), _EXAMPLE)
    columns = _columns(table)
    if "real" in columns:
        values = columns["real"] + 1j * columns["imag"]
    else:
        sizes = columns["gain"] if "gain" in columns else 10 ** (columns["gain_db"] / 20)
        values = sizes * np.exp(1j * np.deg2rad(columns["phase"]))
    zeros = np.zeros(len(values))
    directions = np.column_stack([columns["angles"], columns.get("elevations", zeros)])
    axes, places = zip(
        *(
            np.unique(x, axis=0, return_inverse=True)
            for x in (columns.get("frequencies", zeros), columns["channel"], directions)
        ),
        strict=True,
    )
    shape = tuple(map(len, axes))
    cells = np.ravel_multi_index([x.ravel() for x in places], shape)
    if len(np.unique(cells)) != len(cells) or len(cells) != np.prod(shape):
        raise InputError(
            f"{path} has gaps or repeats: {len(cells)} rows, for {shape[2]} directions, {shape[1]} "
            f"channels and {shape[0]} frequencies. Give each of them one row."
        )
    responses = values[np.argsort(cells)].reshape(shape)
    hertz = axes[0] if "frequencies" in columns else None
    return dict(zip(_KEYS, (axes[2][:, 0], responses, axes[2][:, 1], hertz), strict=True))


def _columns(table: Table) -> dict[str, np.ndarray]:
    meanings = [_meaning(cell) for cell in table.header]
    for index, meaning in enumerate(meanings):
        if not meaning or (meaning != "note" and meanings.count(meaning) > 1):
            raise table.unread(index, "part of the response", f"Head the columns as {_EXAMPLE}.")
    table.refuse_remark(
        r"\b(rad(ian)?s?|[kmg]hz|db|compass|clockwise)\b", "their units", "Remove it."
    )
    used = {meaning: index for index, meaning in enumerate(meanings) if meaning != "note"}
    parts = used.keys() - {"elevations", "frequencies"}
    forms = ({"real", "imag"}, {"gain", "phase"}, {"gain_db", "phase"})
    if not any(parts == {"angles", "channel", *form} for form in forms):
        raise InputError(
            f"{table.path} needs the columns {_EXAMPLE}, or gain and phase for the last two."
        )
    return dict(zip(used, table.numbers(list(map(table.text, used.values()))), strict=True))


def _meaning(cell: str) -> str:
    words = " ".join(re.findall(r"[^\W_]+", cell.lower()))
    return next((name for name, forms in _MEANINGS.items() if re.fullmatch(forms, words)), "")
