"""What GPS receivers write: GPX through gpxpy, and NMEA 0183 through pynmea2."""

import re
from datetime import UTC
from pathlib import Path

import numpy as np

from jaxdoa.core.errors import InputError
from jaxdoa.recordings.formats import import_extra
from jaxdoa.recordings.tables.cells import read_text
from jaxdoa.recordings.tables.fixes import Fixes, overlap


def read_gpx(path: Path, vessel: str | None) -> Fixes:
    """The points of every track, or of the one named `vessel`."""
    tracks = import_extra("gpxpy", "gps", f"Reading {path}").parse(read_text(path)).tracks
    runs, untimed = [], 0
    for track in (track for track in tracks if vessel in (None, track.name)):
        points = [x for x in track.walk(only_points=True) if x.type_of_gpx_fix != "none"]
        untimed += sum(not point.time for point in points)
        if run := [
            (x.time.replace(tzinfo=x.time.tzinfo or UTC).timestamp(), x.latitude, x.longitude)
            for x in points
            if x.time
        ]:
            runs.append(np.array(run))
    if not runs and vessel is None:
        raise InputError(
            f"{path} has no track points with times. Routes and waypoints are no track."
        )
    if not runs or overlap([run[:, 0] for run in runs]):
        names = ", ".join(track.name or "(no name)" for track in tracks[:8])
        raise InputError(f"Choose one of the tracks in {path} with --vessel: {names}.")
    warning = f"{path} has points without a time that can be read. {untimed} are left out."
    return Fixes(np.concatenate(runs), (warning,) * bool(untimed))


def read_nmea(path: Path, vessel: str | None) -> Fixes:
    """The RMC sentences, which alone give the date with the place."""
    pynmea2 = import_extra("pynmea2", "gps", f"Reading {path}")
    if vessel is not None:
        raise InputError(f"{path} is the log of one receiver. Leave out --vessel.")
    # Receivers put binary messages between the sentences.
    text = path.read_text(encoding="latin-1")
    has_checksums = "*" in text
    fixes, damaged = [], []
    for sentence in re.findall(r"\$(?!P)[A-Z]{2}RMC,[^$*\n]*(?:\*\w\w)?", text):
        try:
            fix = pynmea2.parse(sentence, check=has_checksums)
            if fix.status == "A" and getattr(fix, "mode_indicator", "") != "N":
                if not (fix.lat_dir in ("N", "S") and fix.lon_dir in ("E", "W")):
                    raise ValueError(sentence)
                fixes.append((fix.datetime.timestamp(), fix.latitude, fix.longitude))
        except (ValueError, TypeError):
            damaged.append(sentence.strip())
    if not damaged and not fixes:
        raise InputError(f"{path} has no RMC sentence with a fix. No other kind is read.")
    if not damaged:
        return Fixes(np.array(fixes))
    fault = (
        f"{path}: {len(damaged)} of its RMC sentences fail their checksum or are cut short, such "
        f"as {damaged[0][:82]!r}."
    )
    if len(fixes) < 2:
        raise InputError(fault)
    return Fixes(np.array(fixes), (f"{fault} They are left out.",))
