"""The options that say what to read, shared by every command that takes a recording."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option, echo

from jaxdoa.core.errors import InputError
from jaxdoa.core.geometry import MAX_SENSORS
from jaxdoa.core.outputs import claimed, require_writable
from jaxdoa.recordings import Recording, open_array, open_recording, read_responses

_SPEEDS = "about 343 for sound in air, 1500 in the sea, and 299792458 for radio"
_on_files = partial(Option, rich_help_panel="Reading the files")

Files = Annotated[
    list[Path], Argument(help="One file, one file a channel, or a run of files in time.")
]
Array = Annotated[
    Path | None, Option(metavar="FILE", help="Sensor positions: a table with x,y,z in metres.")
]
Band = Annotated[
    tuple[float, float] | None, Option(metavar="LOW HIGH", help="The frequencies to use, in Hz.")
]
Speed = Annotated[float | None, Option(metavar="M_PER_S", help="Of the waves.")]
Calibration = Annotated[Path | None, Option(metavar="FILE", help="From jaxdoa calibrate.")]
Elevation = Annotated[
    float | None,
    Option(metavar="DEG", help="Of the sources, if known. Otherwise it is searched for."),
]
Sector = Annotated[
    tuple[float, float] | None,
    Option(metavar="FROM TO", help="Angles to search. Azimuths run anticlockwise from +x."),
]
Ranges = Annotated[
    tuple[float, float] | None,
    Option(
        "--range", metavar="NEAREST FURTHEST", help="Metres to search, from the array's centre."
    ),
]
Responses = Annotated[
    Path | None, Option(metavar="FILE", help="The array's measured response: CSV, NPZ or SOFA.")
]
FalseAlarm = Annotated[
    float | None,
    Option(metavar="P", help="The chance that noise is counted as a source. By default 0.01."),
]
FitSpeed = Annotated[
    bool, Option("--fit-speed", help="Find the apparent speed, instead of the elevation.")
]
Trusted = Annotated[
    str | None, Option(metavar="LIST", help="Channels known to be calibrated, such as 0,7.")
]
KeepDc = Annotated[
    bool, Option("--keep-dc", help="Keep a source that lies at exactly the carrier.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object instead of tables.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace files that exist, once the new ones are whole.")
]
StartTime = Annotated[
    str | None, _on_files(metavar="ISO", help="Of the first sample, with its time zone.")
]


class InputOptions(NamedTuple):
    """Which part of a recording to use, and what its files do not say."""

    start: Annotated[float, Option(metavar="S", help="Seconds to skip.")] = 0.0
    duration: Annotated[
        float | None, Option(metavar="S", help="Seconds to use. All, if not given.")
    ] = None
    channels: Annotated[
        str | None, Option(metavar="LIST", help="Channels to use, from 0, such as 0-2,4-7.")
    ] = None
    sample_rate: Annotated[
        float | None, _on_files(metavar="HZ", help="If the file gives none, or rounds it.")
    ] = None
    carrier: Annotated[
        float | None, _on_files(metavar="HZ", help="What complex samples were mixed down from.")
    ] = None
    variable: Annotated[
        str | None, _on_files(metavar="NAME", help="The samples in a MAT, HDF5 or NPZ file.")
    ] = None
    raw_format: Annotated[
        str | None, _on_files(metavar="TYPE", help="Of a file with no header: cf32, ri16...")
    ] = None
    component: Annotated[
        str | None, _on_files(metavar="CODE", help="Of seismic stations: N, BHZ, or '*' for all.")
    ] = None
    ignore_clocks: Annotated[
        bool, _on_files("--ignore-clocks", help="Join files as given, whatever times they carry.")
    ] = False

    def keywords(self) -> dict[str, Any]:
        """Those of `open_array`."""
        given = self._asdict() | {"channels": parse_channels(self.channels)}
        return {name: value for name, value in given.items() if name not in ("start", "duration")}

    def open(
        self, files: list[Path], array: Path | None, start_time: str | None
    ) -> tuple[Recording, Any]:
        """The chosen part, and its channels' positions if there is an `array`."""
        options: dict[str, Any] = self.keywords() | {"start_time": start_time}
        if array:
            recording, positions = open_array(files, array, **options)
            echo(recording.geometry_note, err=True)
        else:
            channels, positions = options.pop("channels"), None
            recording = open_recording(files, **options)
            recording = recording.select(channels) if channels else recording
        return recording.excerpt(self.start, self.duration), positions


def with_responses(recording: Recording, positions: Any, responses: Path | None) -> Any:
    """The array that a table of responses describes, if there is one, and else the positions."""
    if responses is None:
        return positions
    array = read_responses(responses, positions, recording.channels)
    (low, high), (first, last) = array.coverage.elevations, array.coverage.azimuths or (0, 360)
    covered = f"angles {first:g}° to {last:g}°, elevations {low:g}° to {high:g}°"
    echo(f"{responses}: {len(array)} sensors, {covered}.", err=True)
    return array


def parse_channels(text: str | None) -> list[int] | None:
    """'0-2,5' as [0, 1, 2, 5]."""
    if text is None:
        return None
    channels: list[int] = []
    for part in text.split(","):
        ends = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        if not ends or not int(ends[1]) <= int(ends[2] or ends[1]) < MAX_SENSORS:
            raise InputError(f"{text!r} is not a list of channels, such as 0-2,5.")
        channels.extend(range(int(ends[1]), int(ends[2] or ends[1]) + 1))
    return channels


def required(array: Any, speed: Any, band: Any) -> tuple[Path, float, tuple[float, float]]:
    """The three options that have no default."""
    for value, advice in (
        (array, "Give the sensors' positions with --array: a table of x,y,z in metres."),
        (speed, f"Give the speed of the waves with --speed, in m/s: {_SPEEDS}."),
        (band, "Give the frequencies to use with --band LOW HIGH, in Hz."),
    ):
        if value is None:
            raise InputError(advice)
    return array, speed, band


@contextmanager
def pictures(
    paths: Sequence[Path | None], overwrite: bool, inputs: Iterable[Path | None] = ()
) -> Iterator[list[Path]]:
    """`claimed`, for those that are asked for. Each suffix must name a format for pictures."""
    wanted = list(filter(None, paths))
    require_writable(wanted, overwrite, inputs)
    for path in wanted:
        from jaxdoa.plots.style import check_format

        check_format(path)
    with claimed(wanted, overwrite, inputs) as places:
        yield places
