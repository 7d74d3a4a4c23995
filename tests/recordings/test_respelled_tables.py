"""However a table's columns are ordered, headed and spelled, it is read rightly or refused."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError
from jaxdoa.recordings import read_geometry, read_gps

SEEDED = settings(derandomize=True, deadline=None, max_examples=300)
POSITIONS = np.array([[0.5, 0, -1], [2.5, 1, -2.25], [1.25, -3, 0.5], [-4, 2, 7]])
NOON = datetime(2024, 5, 21, 12, tzinfo=UTC)
FIXES = [(NOON + timedelta(seconds=5 * n), -33.5 - n / 800, -70.25 + n / 400) for n in range(3)]

# The second of each pair is what the reader is not told about, and so may refuse.
AXES = [
    (["x", "East", "posX", "-west"], ["Rechtswert", "along"]),
    (["y", "northing", "-south"], ["Hochwert", "横"]),
    (["z", "Up", "height", "-depth", "-down"], ["-Tiefe", "hauteur", "d3"]),
]
UNITS = (
    [("", 1), (" (m)", 1), ("_mm", 1e-3), (" [ft]", 0.3048), (" (µm)", 1e-6), (" (″)", 0.0254)],
    [(" (yd)", 0.9144), (" (10 cm)", 0.1), ("/λ", 0.34), (" [Zoll]", 0.0254)],
)
CHANNELS = ["channel", "Ch", "DAQ channel", "input", "Channel no."], ["Kanal", "jack", "track"]
ASIDES = {"notes": "a b c d", "serial": "41 7 23 9", "speed": "1.5 2 0.5 3", "gain": "2 1 4 3"}


class Writer:
    """Draws the spellings of one table, and remembers whether all are documented ones."""

    def __init__(self, data):
        self.draw, self.is_plain, self.columns, self.title = data.draw, True, [], []

    def choose(self, known, unknown=()):
        choice = self.draw(st.sampled_from([*known, *known, *known, *unknown]))
        self.is_plain &= choice in known
        return choice

    def add(self, heading, cells):
        self.columns.append([heading, *cells])

    def read(self, reader, path):
        """What the reader returns, or None if it refuses what it may."""
        count = len(self.columns[0]) - 1
        for heading in self.draw(st.lists(st.sampled_from(list(ASIDES)), max_size=2, unique=True)):
            self.add(heading, ASIDES[heading].split()[:count])
        delimiter, mark = self.choose([",.", ";,", "\t.", "|."])
        header, *rows = zip(*self.draw(st.permutations(self.columns)), strict=True)
        case = self.choose([str, str.lower, str.upper]) if "µ" not in "".join(header) else str
        lines = [[x if "pos" in x else case(x) for x in header]] + [
            [f"{x:.8f}".replace(".", mark) if isinstance(x, float) else x for x in row]
            for row in self.draw(st.permutations(rows))
        ]
        lines = self.title + [delimiter.join(line) for line in lines]
        path.write_text("\n".join(lines) + self.choose(["", "\n"]), encoding="utf-8")
        try:
            return reader(path)
        except InputError:
            if self.is_plain:
                raise
            return None


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("respelled") / "a.csv"


@SEEDED
@given(st.data())
def test_a_geometry_never_gives_other_positions(path, data):
    table = Writer(data)
    unit, metres = table.choose(*UNITS)
    if unit and table.choose([False], [True]):
        table.title, unit = [f"Positions{unit}" if metres in (1e-3, 0.3048) else ""], ""
        metres = metres if table.title[0] else 1
    for values, names in zip(POSITIONS.T, AXES, strict=True):
        name = table.choose(*names)
        table.add(name.lstrip("-") + unit, values / metres * (-1 if "-" in name else 1))
    spelling, first = table.choose(["{}", "Ch{}", "{}.0", "AI {}"]), table.choose([0, 1, 8])
    table.add(table.choose(*CHANNELS), [spelling.format(first + n) for n in range(4)])
    if table.is_plain and table.choose([False, True]):
        table.add(table.choose(["mic", "id", "Sensor #"]), ["3", "1", "4", "2"])
    if found := table.read(read_geometry, path):
        np.testing.assert_allclose(found.positions, POSITIONS, atol=1e-7)


@SEEDED
@given(st.data())
def test_a_track_never_gives_other_fixes(path, data):
    table = Writer(data)
    times, *angles = zip(*FIXES, strict=True)
    hours = table.choose([0, 2, -8])
    offset, heading, suffix = f"{hours:+03}:00", table.choose(["time", "Timestamp"], ["Zeit"]), ""
    match table.choose(["cell", "named", "heading", "column", "title"], ["prose"]):
        case "cell" | "named" as place:
            suffix = offset if place == "cell" else f" CET{offset}"
        case "heading":
            heading += f" (UTC{hours:+})"
        case "column":
            table.add(table.choose(["timezone", "UTC offset", "tz"], ["fuseau"]), [offset] * 3)
        case "title":
            table.title = [f"Times are local (UTC{hours:+})"]
        case "prose":
            table.title = [f"The clock was set to GMT{hours:+}"]
    day = table.choose(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"])
    local = [time + timedelta(hours=hours) for time in times]
    if table.choose([False, True]):
        table.add("date", [time.strftime(day) for time in local])
        day = ""
    table.add(heading, [time.strftime(f"{day} %H:%M:%S").strip() + suffix for time in local])
    for values, name, sides in zip(angles, ("lat", "lon"), ("N/S", "E/W"), strict=True):
        name, side, sizes = table.choose([name, f"gps_{name}"], [name[::-1]]), sides[-1], []
        match table.choose(["sign", "letter", "heading", "column"]):
            case "sign":
                sizes = values
            case "letter":
                sizes = [f"{-value}°{side}" for value in values]
                table.is_plain = False  # A point here is refused beside decimal commas.
            case "heading":
                name += f" (°{side})"
            case "column":
                table.add(table.choose([sides, "hemisphere"], ["Seite"]), [side] * 3)
        table.add(name, sizes or [-value for value in values])
    if found := table.read(read_gps, path):
        assert found.times.tolist() == [time.timestamp() for time in times]
        np.testing.assert_allclose([found.latitudes, found.longitudes], angles)
