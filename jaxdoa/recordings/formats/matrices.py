"""MAT, HDF5, NPY and NPZ: files of named arrays, one of which holds the samples."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxdoa.core.errors import InputError, unknown_name
from jaxdoa.recordings.formats import Hints, reading
from jaxdoa.recordings.recording import Recording

_RATE_NAMES = {"fs", "samplerate", "samplingrate", "samplefreq", "samplingfrequency"}
# An array with fewer samples than this is a table beside the recording, such as its positions.
_FEWEST_SAMPLES = 16


def read_npy(path: Path, hints: Hints) -> Recording:
    """The file is mapped anew for each block, so that the pages read do not pile up."""

    def mapped(name: str = "", part: Any = ()) -> np.ndarray:
        with reading(path, "NPY"):
            return np.lib.format.open_memmap(path, mode="r")[part]

    return _recording(path, "NPY", {path.stem: mapped()}, mapped, hints._replace(variable=None))


def read_npz(path: Path, hints: Hints) -> Recording:
    with reading(path, "NPZ"), np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    return _recording(path, "NPZ", arrays, lambda name, part: arrays[name][part], hints)


def read_mat(path: Path, hints: Hints) -> Recording:
    """Version 7.3 is HDF5. The earlier ones can only be read whole."""
    from scipy.io import matlab

    with reading(path, "MAT"), path.open("rb") as file:
        if matlab.matfile_version(file)[0] == 2:
            return read_hdf5(path, hints)
        arrays = dict(_flattened(matlab.loadmat(file, simplify_cells=True)))
    return _recording(path, "MAT", arrays, lambda name, part: arrays[name][part], hints)


def read_hdf5(path: Path, hints: Hints) -> Recording:
    import h5py

    def load(name: str, part: Any) -> np.ndarray:
        with reading(path, "HDF5"), h5py.File(path, "r") as file:
            block = file[name][part]
        return block["real"] + 1j * block["imag"] if block.dtype.names else block

    arrays: dict[str, Any] = {}

    def note(name: str, item: Any) -> None:
        arrays.update({f"{name}/{key}": np.asarray(item.attrs[key]) for key in _rates(item.attrs)})
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            arrays[name] = item

    with reading(path, "HDF5"), h5py.File(path, "r") as file:
        note("", file)
        file.visititems(note)
        return _recording(path, "HDF5", arrays, load, hints)


def _flattened(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}/")
        elif isinstance(value, np.ndarray | int | float):
            yield prefix + name, np.asarray(value)


def _rates(names: Any) -> list[str]:
    return [name for name in names if name.split("/")[-1].lower().replace("_", "") in _RATE_NAMES]


def _recording(
    path: Path, kind: str, arrays: dict[str, Any], load: Callable[..., np.ndarray], hints: Hints
) -> Recording:
    name = _samples_name(path, arrays, hints)
    shape, dtype = arrays[name].shape, arrays[name].dtype
    channel_axis = _channel_axis(path, shape, hints.num_channels)

    def fetch(first: int, last: int) -> np.ndarray:
        if channel_axis == 0:
            return load(name, np.s_[:, first:last])
        return np.atleast_2d(load(name, np.s_[first:last]).T)

    stated = [arrays[key] for key in _rates(arrays)]
    rates = {np.asarray(x).item() for x in stated if x.size == 1 and x.dtype.kind in "iuf"}
    num_channels = 1 if channel_axis is None else shape[channel_axis]
    return Recording(
        name=str(path),
        kind=f"{kind}, {name!r}, {'complex' if dtype.names else dtype.name}",
        fetch=fetch,
        channels=range(num_channels),
        num_samples=arrays[name].size // num_channels,
        sample_rate=float(rates.pop()) if len(rates) == 1 else np.nan,
        is_complex=dtype.kind not in "iuf",
    )


def _samples_name(path: Path, arrays: dict[str, Any], hints: Hints) -> str:
    """The array that was asked for, or else the only one that could be the samples."""
    shapes = {
        name: array.shape
        for name, array in arrays.items()
        if array.ndim in (1, 2)
        and array.size > 1
        and (array.dtype.kind in "iufc" or array.dtype.names == ("real", "imag"))
    }
    if not shapes:
        held = ", ".join(f"{x.dtype.name} of shape {x.shape}" for x in arrays.values())
        raise InputError(
            f"{path} has no array of numbers with one or two axes. It holds: {held or 'nothing'}."
        )
    if hints.variable is not None:
        if hints.variable.lstrip("/") not in shapes:
            raise unknown_name(f"variable in {path}:", hints.variable, shapes)
        return hints.variable.lstrip("/")
    for fits in (
        lambda shape: len(shape) == 2 and hints.num_channels in shape,
        lambda shape: np.prod(shape) >= _FEWEST_SAMPLES * (hints.num_channels or min(shape)),
        lambda shape: len(shape) == 2 and min(shape) > 1,
    ):
        shapes = {name: shape for name, shape in shapes.items() if fits(shape)} or shapes
    if len(shapes) > 1:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise InputError(f"{path} holds several arrays: {listed}. Choose one with --variable.")
    return next(iter(shapes))


def _channel_axis(path: Path, shape: tuple[int, ...], num_channels: int | None) -> int | None:
    if len(shape) == 1:
        return None
    if shape[0] == shape[1]:
        raise InputError(
            f"The samples in {path} have shape {shape}, so either axis could be the channels. "
            "Save a different number of samples."
        )
    return shape.index(num_channels if num_channels in shape else min(shape))
