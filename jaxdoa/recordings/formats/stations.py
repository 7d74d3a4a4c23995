"""Seismic stations in StationXML or FDSN station text, through ObsPy."""

import re
import warnings
from io import BytesIO
from pathlib import Path

import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.formats import import_extra
from jaxdoa.recordings.tables.cells import read_text
from jaxdoa.recordings.tables.sensors import Sensors


def read_stations(path: Path, is_xml: bool) -> Sensors:
    """A row for each epoch of each channel, or of a station that lists no channels."""
    obspy = import_extra("obspy", "seismic", f"Reading {path}")
    if is_xml:
        kind, content = "STATIONXML", path.read_bytes()
    else:
        # ObsPy stops at a blank line.
        lines = filter(str.strip, read_text(path).splitlines())
        kind, content = "STATIONTXT", "\n".join(lines).encode()
    # Given a name, ObsPy would expand wildcards, or fetch it if it looked like a URL.
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", UserWarning)
        inventory = obspy.read_inventory(BytesIO(content), format=kind, level="channel")
    # The station's own place would stand in for a channel that ObsPy leaves out.
    for warning in said:
        if re.search("set of coordinates|parse channel", message := str(warning.message)):
            raise InputError(f"{path} describes a channel only in part. ObsPy said: {message}")
    names, places, epochs = [], [], []
    for network in inventory:
        for station in network:
            for site in station.channels or [station]:
                codes = [] if site is station else [site.location_code.strip(" -"), site.code]
                names.append(".".join([network.code, station.code, *codes]))
                places.append([site.latitude, site.longitude, site.elevation])
                start, end = (
                    site.start_date or station.start_date,
                    site.end_date or station.end_date,
                )
                epochs.append([float(start or -np.inf), float(end or np.inf)])
    if not names:
        raise InputError(f"{path} lists no stations.")
    return Sensors(
        np.array(places, float), True, "degrees and m", tuple(names), epochs=np.array(epochs)
    )
