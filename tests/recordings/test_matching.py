from datetime import UTC, datetime

import numpy as np
import pytest

from jaxdoa import InputError
from jaxdoa.cli.frame_options import Vessel
from jaxdoa.recordings import open_array
from tests.recordings.waves import real_data

obspy = pytest.importorskip("obspy")
pytest.importorskip("pyproj")

NOON = datetime(2024, 5, 21, 12, tzinfo=UTC)
NEAR = {"A": (62.5, -114.6), "B": (62.6, -114.6), "C": (62.5, -114.4)}


def traces(folder, *labels):
    keys = ("network", "station", "location", "channel")
    headers = [dict(zip(keys, x.split("."), strict=True), starttime=NOON) for x in labels]
    stream = obspy.Stream([obspy.Trace(np.zeros(100, np.float32), x) for x in headers])
    stream.write(str(folder / "a.mseed"), "MSEED")
    return folder / "a.mseed"


def station(code, place, location="", years=(2000, None)):
    start, end = (year and obspy.UTCDateTime(year, 1, 1) for year in years)
    channel = obspy.core.inventory.Channel("BHZ", location, *place, 0, 0, start_date=start)
    channel.end_date = end
    return obspy.core.inventory.Station(code, *place, 0, channels=[channel], start_date=start)


def inventory(folder, stations, kind="STATIONXML", **options):
    path = folder / ("a.xml" if kind == "STATIONXML" else "a.txt")
    network = obspy.core.inventory.Network("XX", stations)
    obspy.Inventory([network]).write(str(path), kind, **options)
    return path


@pytest.fixture
def data(tmp_path):
    return traces(tmp_path, *(f"XX.{code}..BHZ" for code in NEAR))


@pytest.fixture
def true(tmp_path, data):
    path = inventory(tmp_path, [station(*item) for item in NEAR.items()])
    positions = open_array(data, path)[1]
    # A tenth of a degree of latitude here is 11,145 m.
    assert positions[1, 1] - positions[0, 1] == pytest.approx(11145, abs=1)
    return positions


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("STATIONXML", {}),
        ("STATIONTXT", {"level": "channel"}),
        ("STATIONTXT", {"level": "station"}),
    ],
)
def test_order_location_codes_and_unused_stations_change_nothing(
    tmp_path, data, true, kind, options
):
    places = {"FAR": (45, -70)} | dict(reversed(NEAR.items()))
    stations = [station(code, place, "01") for code, place in places.items()]
    recording, positions = open_array(data, inventory(tmp_path, stations, kind, **options))
    np.testing.assert_allclose(positions, true)
    assert recording.geometry_note.startswith("3 sensors in a plane")
    assert recording.geometry_note.endswith("matched to the channels by name")


def test_the_epoch_is_that_of_the_data(tmp_path, data, true):
    others = [station(code, NEAR[code]) for code in "BC"]
    before, after = (station("A", (62, -114), years=x) for x in ((2000, 2020), (2025, None)))
    during = station("A", NEAR["A"], years=(2020, 2025))
    recording, positions = open_array(data, inventory(tmp_path, [before, during, after, *others]))
    np.testing.assert_allclose(positions, true)
    assert not recording.warnings
    recording, _ = open_array(data, inventory(tmp_path, [before, *others]))
    assert "XX.A..BHZ only at other times" in recording.warnings[0]
    moved = station("A", NEAR["A"], years=(2025, None))
    with pytest.raises(InputError, match=r"2 positions for XX\.A.*none at the time"):
        open_array(data, inventory(tmp_path, [before, moved, *others]))


@pytest.mark.parametrize(("names", "missing"), [("DEF", "A"), ("ABF", "C")])
def test_names_that_do_not_match_are_refused(tmp_path, data, names, missing):
    (tmp_path / "a.csv").write_text("station,x\n" + "".join(f"{x},{ord(x)}\n" for x in names))
    with pytest.raises(InputError, match=rf"no position for XX\.{missing}.*It names {names[0]}"):
        open_array(data, tmp_path / "a.csv")


def test_an_array_that_goes_by_location_codes_needs_them_to_match(tmp_path):
    data = traces(tmp_path, "XX.A.01.BHZ", "XX.A.02.BHZ")
    stations = [station("A", NEAR["B"], "02"), station("A", NEAR["A"], "01")]
    assert np.diff(open_array(data, inventory(tmp_path, stations))[1][:, 1]) > 11000
    with pytest.raises(InputError, match=r"no position for XX\.A\.01"):
        open_array(data, inventory(tmp_path, stations[:1]))


def test_a_vessel_is_seen_from_the_stations_that_are_used(tmp_path, data):
    path = inventory(tmp_path, [station(*x) for x in (NEAR | {"FAR": (60, -110)}).items()])
    fixes = [f"{NOON.timestamp() + t},63,-114.6\n" for t in (-100, 200)]
    (tmp_path / "gps.csv").write_text("time,lat,lon\n" + "".join(fixes))
    recording, positions = open_array(data, path, channels=[0, 1])
    course = Vessel(tmp_path / "gps.csv").placed(path).course(recording, positions, 1500)
    assert course.azimuths(50) == pytest.approx(90)
    assert course.summary.startswith("2 fixes")


def test_channels_without_names_go_by_number(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((4, 100)))

    def x(text, channels=None):
        (tmp_path / "a.csv").write_text(text)
        options = {"channels": channels, "sample_rate": 1}
        return open_array(tmp_path / "a.npy", tmp_path / "a.csv", **options)[1][:, 0].tolist()

    assert x("x\n0\n10\n20\n30", [3, 1]) == x("ch,x\n1,10\n3,30", [3, 1]) == [30, 10]
    assert x("x\n30\n10", [3, 1]) == x("ch,x\n4,30\n2,10", [3, 1]) == [30, 10]
    with pytest.raises(InputError, match="out of the order of their numbers"):
        x("name,x\nM1,0\nM10,9\nM2,1\nM3,2")


def test_distant_stations_do_not_turn_yellowknife(tmp_path):
    folder = real_data("yellowknife")
    files, path = list(folder.glob("*.mseed")), folder / "array_yellowknife.xml"
    more = obspy.read_inventory(str(path), "STATIONXML", level="channel")
    more[0].stations += [station(f"FAR{n}", (45 + n, -75)) for n in range(6)]
    more.write(str(tmp_path / "a.xml"), "STATIONXML")
    np.testing.assert_allclose(open_array(files, tmp_path / "a.xml")[1], open_array(files, path)[1])


def test_infrasound_with_its_stations_reversed_and_another_location_code(tmp_path):
    folder = real_data("infrasound")
    files = sorted(folder.glob("*.SAC"))
    headers = [obspy.read(str(x), "SAC", headonly=True)[0].stats for x in reversed(files)]
    stations = [station(x.station, (x.sac.stla, x.sac.stlo), "01") for x in headers]
    path = inventory(tmp_path, stations)
    path.write_text(path.read_text().replace('"XX"', '"YJ"'))
    surveyed = np.loadtxt(folder / "geometry.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(open_array(files, path)[1], surveyed, atol=1)
