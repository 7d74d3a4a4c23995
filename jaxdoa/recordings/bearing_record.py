"""Bearing-time records, written a frame at a time so that stopping loses no finished row."""

import io
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.core.files import replacing, require_version, writing
from jaxdoa.core.geometry import SensorArray
from jaxdoa.core.result import Status
from jaxdoa.recordings.formats import existing_file, reading
from jaxdoa.recordings.tracking import Frame

if TYPE_CHECKING:
    import xarray as xr

FORMAT, VERSION = "jaxdoa bearing-time record", 1
# Each variable's type, second dimension and unit. Types of 4 or 8 bytes need no padding.
_VARIABLES = {
    "time": (">f8", None, "s"),
    "angles": (">f4", "source", "degree"),
    "elevations": (">f4", "source", "degree"),
    "std": (">f4", "source", "degree"),
    "powers": (">f4", "source", ""),
    "tracks": (">i4", "source", ""),
    "spectrum": (">f4", "angle", ""),
    "clipped": (">i4", None, ""),
    "rejected": (">f4", None, ""),
    "status": (">i4", None, ""),
    "true_angle": (">f4", None, "degree"),
    "speeds": (">f4", "source", "m s-1"),
    "ranges": (">f4", "source", "m"),
}
_ROW_COUNT_OFFSET = 4


class RecordWriter:
    """Writes `path` as netCDF, and its namesake as CSV. Earlier files last until the first frame.

    Classic netCDF keeps its rows at the end and their count in the header. A row is appended
    and then counted, so the file is whole whenever the process is killed, as HDF5 would not be.
    """

    def __init__(self, path: str | Path, array: SensorArray, attributes: Mapping[str, Any]) -> None:
        self._path, self._table_path = Path(path), Path(path).with_suffix(".csv")
        self._attributes = {"format": FORMAT, "version": VERSION, "convention": array.convention}
        self._attributes |= attributes
        self._angle = "angle_from_axis_deg" if array.is_line else "azimuth_deg"
        self._files, self._count = ExitStack(), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def add(self, frame: Frame, true_angle: float = np.nan) -> None:
        """Append a frame to both files."""
        values = frame._asdict() | {"true_angle": true_angle}
        rows = _table_rows(frame, self._angle, true_angle)
        if self._count:
            cells = (np.asarray(values[name], _VARIABLES[name][0]) for name in self._order)
            _append(self._record, b"".join(cell.tobytes() for cell in cells))
            self._record.seek(_ROW_COUNT_OFFSET)
            self._record.write((self._count + 1).to_bytes(4, "big"))
        else:
            self._begin(frame, values, list(rows[0]))
        _append(self._table, "".join(",".join(row.values()) + "\r\n" for row in rows).encode())
        self._count += 1

    def _begin(self, frame: Frame, values: dict[str, Any], header: list[str]) -> None:
        from scipy.io import netcdf_file

        with replacing(self._path) as scratch:
            with netcdf_file(scratch, "w", version=2) as file:
                for name, value in self._attributes.items():
                    setattr(file, name, _attribute(value))
                sizes = {"time": None, "source": len(frame.angles), "angle": len(frame.grid)}
                for name, size in sizes.items():
                    file.createDimension(name, size)
                file.createVariable("angle", "f", ["angle"])[:] = frame.grid
                file.variables["angle"].units = "degree"
                for name, (kind, second, unit) in _VARIABLES.items():
                    if values[name] is None:
                        continue
                    dimensions = ["time", second] if second else ["time"]
                    variable = file.createVariable(name, np.dtype(kind), dimensions)
                    variable[0] = values[name]
                    if unit:
                        variable.units = unit
                if frame.start_time:
                    since = f"{frame.start_time:%Y-%m-%d %H:%M:%S.%f}"
                    file.variables["time"].units = f"seconds since {since} UTC"
            with netcdf_file(scratch, mmap=False) as file:
                self._order = [name for name in file.variables if name in _VARIABLES]
        with replacing(self._table_path) as scratch:
            scratch.write_bytes(",".join(header).encode() + b"\r\n")
        self._record, self._table = (
            self._files.enter_context(io.FileIO(path, "r+"))
            for path in (self._path, self._table_path)
        )


def _append(file: io.FileIO, stored: bytes) -> None:
    """All of it or, if the disk fills, none."""
    end = file.seek(0, io.SEEK_END)
    with writing(Path(file.name)):
        try:
            while stored:
                stored = stored[file.write(stored) :]
        except OSError:
            file.truncate(end)
            raise


def _attribute(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace")
    return value if isinstance(value, int) else np.asarray(value, float)


def _table_rows(frame: Frame, angle: str, true_angle: float) -> list[dict[str, str]]:
    """One for each detection, or one with empty cells if there is none."""

    def number(value: float, spec: str = ".4f") -> str:
        return format(value, spec) if np.isfinite(value) else ""

    return [
        {
            "time_s": number(frame.time, ".12g"),
            "utc": frame.utc.isoformat(timespec="microseconds") if frame.utc else "",
            "track": str(frame.tracks[k]) if frame.tracks[k] >= 0 else "",
            angle: number(frame.angles[k]),
            "elevation_deg": number(frame.elevations[k]),
            "std_deg": number(frame.std[k], ".3g"),
            "power_db": number(10 * np.log10(max(frame.powers[k], 1e-300)), ".2f"),
            f"true_{angle}": number(true_angle),
            "clipped": str(int(frame.clipped)),
            "rejected_share": number(frame.rejected, ".3g"),
            "status": Status(frame.status).name.lower(),
        }
        | ({} if frame.speeds is None else {"speed_m_per_s": number(frame.speeds[k], ".6g")})
        | ({} if frame.ranges is None else {"range_m": number(frame.ranges[k], ".5g")})
        for k in range(max(1, int((frame.tracks >= 0).sum())))
    ]


def load_record(path: str | Path) -> "xr.Dataset":
    """A netCDF record as an xarray dataset, whose `time` is in UTC if the start was known."""
    import xarray as xr

    path = existing_file(path)
    with reading(path, "a bearing-time record"):
        record = xr.load_dataset(path, engine="scipy", decode_timedelta=False)
    if record.attrs.get("format") != FORMAT:
        raise InputError(f"{path} is not a bearing-time record. `jaxdoa track` makes one.")
    require_version(path, record.attrs.get("version"), VERSION)
    return record
