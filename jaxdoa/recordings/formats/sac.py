"""The timing of a SAC file, more exactly than ObsPy has it."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from jaxdoa.core.errors import InputError

_HEADER_BYTES, _FOOTER_BYTES = 632, 176
_SPECTRA_AND_GRIDS = (2, 3, 51)


def retime(trace: Any, path: Path) -> None:
    """Set the trace's rate and start, and the `resolution` of the start in seconds."""
    from obspy import UTCDateTime
    from obspy.io.sac.util import SacHeaderTimeError, get_sac_reftime

    header = trace.stats.sac
    if header.get("iftype") in _SPECTRA_AND_GRIDS or not header.get("leven", True):
        raise InputError(f"{path} is not an evenly sampled time series, by its IFTYPE and LEVEN.")
    end, has_footer = _HEADER_BYTES + 4 * len(trace), header.nvhdr >= 7
    if path.stat().st_size != end + has_footer * _FOOTER_BYTES:
        raise EOFError(f"its size does not fit the {len(trace)} samples that its header counts")
    begin = np.float32(header.get("b", 0))
    try:
        reference = get_sac_reftime(header)
    except SacHeaderTimeError:
        reference, trace.stats.is_undated = UTCDateTime(0), True
    if has_footer:
        # Version 7 repeats DELTA, B and others in double precision.
        with path.open("rb") as file:
            file.seek(end)
            delta, exact = struct.unpack(f"{trace.data.dtype.byteorder}2d", file.read(16))
        rate, seconds, doubt = 1 / delta, exact if "b" in header else 0.0, 0.0
    else:
        rate = _roundest_rate(np.float32(header.delta))
        seconds, doubt = float(str(begin)), float(np.spacing(abs(begin)))
    trace.stats.sampling_rate, trace.stats.starttime = rate, reference + seconds
    trace.stats.resolution = doubt


def _roundest_rate(delta: np.float32) -> float:
    """The rate or interval of fewest digits that single precision cannot tell from `delta`.

    Taken as it is, the interval of 125 Hz would be a sample off after two days.
    """
    interval = float(delta)
    for digits in range(1, 8):
        for rate in (float(f"{1 / interval:.{digits}g}"), 1 / float(f"{interval:.{digits}g}")):
            if abs(1 / rate - interval) <= float(np.spacing(delta)):
                return rate
    return 1 / interval
