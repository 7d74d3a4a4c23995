"""Interleaved samples with no header."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdoa.core.errors import InputError, unknown_name
from jaxdoa.recordings.formats import Hints
from jaxdoa.recordings.recording import Recording

_PARTS = ("f64", "f32", "i32", "i16", "i8", "u8")
FORMATS = [kind + part for kind in "cr" for part in _PARTS]
SUFFIXES = {f".c{part}": f"c{part}" for part in _PARTS} | {
    ".cfile": "cf32",
    ".fc32": "cf32",
    ".cs16": "ci16",
    ".sc16": "ci16",
    ".cs8": "ci8",
}


class Interleaved(NamedTuple):
    """How samples are stored: channel after channel, with I before Q."""

    datatype: str
    """As SigMF spells it, such as "ci16_be". Little-endian unless it says otherwise."""
    num_channels: int
    bias: float = 0.0
    """Of the zero of an unsigned type, from half its range."""

    @property
    def is_complex(self) -> bool:
        return self.datatype[0] == "c"

    @property
    def part(self) -> np.dtype:
        name, _, order = self.datatype.partition("_")
        return np.dtype(f"{'>' if order == 'be' else '<'}{name[1]}{int(name[2:]) // 8}")

    @property
    def width(self) -> int:
        """Bytes for one sample of every channel."""
        return self.num_channels * (1 + self.is_complex) * self.part.itemsize

    def length(self, name: object, size: int) -> int:
        """How many samples `size` bytes hold. `name` is for the error."""
        length, spare = divmod(size, self.width)
        if spare:
            raise InputError(
                f"{name} does not hold a whole number of {self.datatype} samples on "
                f"{self.num_channels} channels: {spare} bytes are left over. It is cut short, or "
                "has another format or count."
            )
        return length

    def read(self, path: Path, offset: int, length: int) -> np.ndarray:
        """With shape (channels, samples). Integers are scaled to a full scale of 1."""
        part = self.part
        block = np.fromfile(path, part, length * self.width // part.itemsize, offset=offset)
        block = block.astype(np.result_type(part, np.float32), copy=False)
        if part.kind != "f":
            full_scale = 2 ** (8 * part.itemsize - 1)
            block = (block - (full_scale + self.bias) * (part.kind == "u")) / full_scale
        if self.is_complex:
            block = block.view(np.result_type(block.dtype, np.complex64))
        return block.reshape(length, self.num_channels).T


def read(path: Path, hints: Hints) -> Recording:
    name = hints.raw_format or SUFFIXES[path.suffix.lower()]
    if name not in FORMATS:
        raise unknown_name("raw format", name, FORMATS)
    # Receivers that write unsigned bytes centre them on 127.5.
    samples = Interleaved(name, hints.num_channels or 1, bias=-0.5)
    return Recording(
        name=str(path),
        kind=f"raw {name}",
        fetch=lambda first, last: samples.read(path, first * samples.width, last - first),
        channels=range(samples.num_channels),
        num_samples=samples.length(path, path.stat().st_size),
        is_complex=samples.is_complex,
    )
