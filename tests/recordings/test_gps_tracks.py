from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError
from jaxdoa.recordings import Recording
from jaxdoa.recordings.gps import GpsTrack, course_of, read_gps
from jaxdoa.recordings.tables.times import parse_times

NOON = datetime(2024, 5, 21, 12, tzinfo=UTC)
CLEAN = "time,lat,lon\n2024-05-21T12:00:00Z,51.5,-1.25\n2024-05-21T12:00:10Z,51.75,-1.5\n"
RECORDING = replace(Recording.from_samples(np.zeros((2, 600)), 1), start_time=NOON)


def read(folder, text, vessel=None):
    (folder / "gps.csv").write_text(text, encoding="utf-8")
    return read_gps(folder / "gps.csv", vessel)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffTrial\n\nLON;Lat;TIME\n-1,25;51,5;21.5.2024 12:00\n\n-1,5;51,75;21.5.2024 12:00:10",
        "Date,Time (UTC),lat,lon\n5/21/2024,12:00:10 PM,51.75,-1.5\n5/21/2024,12:00 PM,51.5,-1.25",
        "timestamp,lat,lon\n1716292800,51.5,-1.25\n1716292805,,\n1716292810,51.75,-1.5",
        "time,lat,lon\n21 May 2024 04:00 UTC-8,51.5,-1.25\n2024-05-21T14:00:10+02:00,51.75,-1.5",
        "MMSI,BaseDateTime,LAT,LON,Heading\n1,2024-05-21T12:00:00,51.5,-1.25,511\n"
        "1,2024-05-21T12:00:05,91,181,511\n1,2024-05-21T12:00:10,51.75,-1.5,20",
        "INDEX,RCR,DATE,TIME,VALID,LATITUDE,N/S,LONGITUDE,E/W\n1,T,2024/05/21,12:00:00,SPS,51.5,N,"
        "1.25,W\n2,T,2024/05/21,12:00:05,No fix,51,N,1,W\n"
        "3,T,2024/05/21,12:00:10,SPS,51.75,N,1.5,W",
        "# Timestamp,Type of mobile,MMSI,Latitude,Longitude,SOG,Name,Ship type,ETA,A,B,C,D\n"
        "21/05/2024 12:00:00,Class A,2,51.5,-1.25,3.1,ANNA,Cargo,22/05/2024 08:00:00,,,,\n"
        "21/05/2024 12:00:10,Class A,2,51.75,-1.5,3.2,,Undefined,,,,,\n",
        "time,lat,lon\n2024-05-21 13:00:00 CET+01:00,51.5°,1.25°W\n"
        "2024-05-21 08:00:10 AM EDT-0400,51°45'N,-1.5°",
        "Local: UTC+2\nUTC,local time,tz,lat,lon\n2024-05-21 12:00:00,14:00,+02:00,51.5,-1.25\n"
        "2024-05-21 12:00:10,14:00,+02:00,51.75,-1.5",
        "Exported 14:00 CEST\n" + CLEAN,
    ],
)
def test_every_spelling_gives_the_same_fixes(tmp_path, text):
    track = read(tmp_path, text)
    assert (track.times - NOON.timestamp()).tolist() == [0, 10]
    assert (track.latitudes.tolist(), track.longitudes.tolist()) == ([51.5, 51.75], [-1.25, -1.5])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("2024-05-21T", "01/05/2024 ", "line 2: the date '01/05/2024' is ambiguous"),
        ("2024-05-21T", "2024-02-30T", "not a date"),
        ("2024-05-21T", "", "needs a date"),
        ("Z", " PST", "zone PST"),
        (
            "00Z,51.5,-1.25\n2024-05-21T12:00:10Z",
            "00+02,51.5,-1.25\n2024-05-21T12:00:10",
            "no zone",
        ),
        ("Z", " EST+5", "either side of UTC"),
        ("51.75,-1.5", "-140.5,51.75", "line 3.*swapped"),
        (":10Z", ":00Z", "seconds were lost"),
        ("51.75", "91", "two fixes"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, CLEAN.replace(old, new))


def local(folder, title="", time="time", heading="note", cell=""):
    rows = "".join(f"2024-05-21 12:00:0{t},50.5,1.2,{cell}\n" for t in (0, 5))
    return read(folder, f"{title}\n{time},lat,lon,{heading}\n{rows}")


@pytest.mark.parametrize(
    ("given", "hours"),
    [
        ({"heading": "timezone", "cell": "+02:00"}, 2),
        ({"heading": "UTC offset", "cell": "-0330"}, -3.5),
        ({"heading": "zone", "cell": "UTC+2", "time": "local time"}, 2),
        ({"title": "Times are local (UTC+2)"}, 2),
        ({"title": "# Time zone: GMT-08:00"}, -8),
        ({"time": "Time (UTC+05:30)"}, 5.5),
        ({"title": "Times are in UTC"}, 0),
        ({"title": "TEST 4, EAST LEG", "heading": "zone", "cell": "32U"}, 0),
        ({"heading": "AM/PM", "cell": "AM"}, 12),
    ],
)
def test_the_zone_is_read_wherever_it_is_stated(tmp_path, given, hours):
    assert local(tmp_path, **given).times[0] == NOON.timestamp() - 3600 * hours


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"time": "local time"}, "local times"),
        ({"time": "time (CET)"}, "in UTC"),
        ({"title": "All local time"}, "'local'.*time zone"),
        ({"title": "Exported at 14:00 UTC+2"}, "time zone"),
        ({"title": "Times are in Tokyo time"}, "time zone"),
        ({"title": "Logged in PDT"}, "'PDT'"),
        ({"heading": "tz", "cell": "Europe/Oslo"}, "line 3: the zone 'Europe/Oslo'"),
        ({"heading": "timezone", "cell": "-120"}, "not an offset"),
        ({"heading": "Zeitzone", "cell": "+02:00"}, "'Zeitzone'.*a time zone"),
        ({"heading": "offset", "cell": "2"}, "'offset'.*a time zone"),
        ({"title": "Clock: UTC + 2 h"}, "time zone"),
        ({"heading": "ms", "cell": "500"}, "'ms'.*part of the time"),
        ({"heading": "lon min", "cell": "12.5"}, "'lon min'.*part of the longitude"),
        ({"heading": "O/W", "cell": "W"}, "a hemisphere"),
    ],
)
def test_what_could_move_the_fixes_is_named(tmp_path, given, cause):
    with pytest.raises(InputError, match=cause):
        local(tmp_path, **given)


def test_a_last_row_cut_anywhere_is_left_out_with_a_warning(tmp_path):
    rows = [f"2024-05-21T12:00:0{t}Z,50.5123{t},12.2123{t}" for t in range(3)]
    text = "\n".join(["time,lat,lon", *rows])
    assert read(tmp_path, text).longitudes.tolist() == [12.2123, 12.21231, 12.21232]
    for lost in range(1, len(rows[-1])):
        track = read(tmp_path, text[:-lost])
        assert track.longitudes.tolist() == [12.2123, 12.21231]
        assert "line 4: the last fix seems cut short" in track.warnings[0]


def test_a_fix_that_nothing_could_reach_is_left_out_with_a_warning(tmp_path):
    def fixes(*longitudes):
        rows = [f"{1716292800 + t},50.5,{x}\n" for t, x in enumerate(longitudes)]
        return read(tmp_path, "time,lat,lon\n" + "".join(rows))

    track = fixes(12.2, 12.2, 1, 12.2, 12.2)
    assert track.longitudes.tolist() == [12.2] * 4
    assert "2024-05-21 12:00:02 UTC. 1 of 5 are left out" in track.warnings[0]
    with pytest.raises(InputError, match="leaps further"):
        fixes(12.2, 12.2, 1, 1)


def test_the_summary_says_what_was_read(tmp_path):
    assert read(tmp_path, CLEAN).summary == (
        "2 fixes from 2024-05-21 12:00:00 UTC to 2024-05-21 12:00:10 UTC, starting at "
        "51.5000 N, 1.2500 W"
    )


def test_gpx(tmp_path):
    pytest.importorskip("gpxpy")

    def track(name, latitude):
        times = ["<time>2024-05-21T12:00:00Z</time>", "", "<time>2024-05-21T14:00:10+02:00</time>"]
        points = "".join(f'<trkpt lat="{latitude}" lon="-1.25">{x}</trkpt>' for x in times)
        return f"<trk><name>{name}</name><trkseg>{points}</trkseg></trk>"

    path = tmp_path / "a.gpx"
    path.write_text(f'<gpx version="1.1">{track("Anna", 51.5)}{track("Bo", 52)}</gpx>')
    found = read_gps(path, "Bo")
    assert (found.times - NOON.timestamp()).tolist() == [0, 10]
    assert (found.latitudes.tolist(), found.longitudes.tolist()) == ([52, 52], [-1.25, -1.25])
    assert "without a time" in found.warnings[0]
    with pytest.raises(InputError, match="--vessel: Anna, Bo"):
        read_gps(path)
    path.write_text('<gpx version="1.1"><wpt lat="1" lon="2"/></gpx>')
    with pytest.raises(InputError, match="no track points"):
        read_gps(path)


def test_nmea(tmp_path):
    pytest.importorskip("pynmea2")

    def sentence(second, status="A"):
        body = f"GNRMC,1200{second}.00,{status},5130.000,N,00115.000,W,2.4,84.4,210524,,,A"
        return f"${body}*{np.bitwise_xor.reduce(list(body.encode())):02X}\r\n"

    damaged = sentence("07").replace("5130", "5131") + sentence("08")[:-12] + "\n"
    track = read(tmp_path, sentence("00") + sentence("05", "V") + damaged + sentence("10"))
    assert (track.times - NOON.timestamp()).tolist() == [0, 10]
    assert (track.latitudes.tolist(), track.longitudes.tolist()) == ([51.5] * 2, [-1.25] * 2)
    assert "2 of its RMC sentences fail their checksum" in track.warnings[0]
    with pytest.raises(InputError, match="checksum"):
        read(tmp_path, damaged)
    with pytest.raises(InputError, match="no RMC sentence"):
        read(tmp_path, "$GPGGA,120000,5130.000,N,00115.000,W,1,04,2.6,100.0,M,,M,,\n")


def test_a_workbook_with_dates_and_times_in_their_own_cells(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["Date", "Time", "Lat", "Lon"])
    for second in (0, 10):
        book.active.append([NOON.date(), NOON.replace(second=second).time(), 51.5, -1.25])
    book.save(tmp_path / "a.xlsx")
    assert (read_gps(tmp_path / "a.xlsx").times - NOON.timestamp()).tolist() == [0, 10]


def test_one_vessel_is_chosen_from_several(tmp_path):
    text = "mmsi,time,lat,lon\n" + "".join(
        f"{vessel},{1716292800 + t},{vessel},1\n" for t in (0, 10) for vessel in (7, 8)
    )
    assert read(tmp_path, text, "8").latitudes.tolist() == [8, 8]
    with pytest.raises(InputError, match="--vessel: 7, 8"):
        read(tmp_path, text)
    assert read(tmp_path, text.replace("mmsi", "Ship name"), "7").latitudes.tolist() == [7, 7]
    with pytest.raises(InputError, match=r"'id'.*several vessels"):
        read(tmp_path, text.replace("mmsi", "id"))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.datetimes(datetime(1980, 1, 1), datetime(2060, 1, 1)),
    st.integers(-11, 12),
    st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d/%m/%y"]),
)
def test_a_date_is_read_rightly_or_refused(time, hours, form):
    time = time.replace(microsecond=0, tzinfo=timezone(timedelta(hours=hours)))
    try:
        seconds = parse_times("gps.csv", {2: time.strftime(f"{form} %H:%M:%S%z")})
    except InputError as error:
        assert "ambiguous" in str(error) and "/" in form
    else:
        assert seconds[0] == time.timestamp()


def course(latitudes, longitudes, times=(-100, 500), heading=90, positions=(-1, 1)):
    pytest.importorskip("pyproj")
    track = GpsTrack("gps.csv", NOON.timestamp() + np.array(times), latitudes, longitudes)
    return course_of(track, RECORDING, positions, origin=(0, 10), heading=heading, speed=1500)


def test_a_vessel_to_the_north_as_arrays_of_each_heading_see_it():
    north = np.array([0.1, 0.1]), np.array([10.0, 10.0])
    for heading, azimuth in {90: 90, 30: 30, 200: 200}.items():
        assert course(*north, heading=heading).azimuths(0) == pytest.approx(azimuth)
    # From the middle of the array, 11,057 m east of the origin, it lies north-west.
    assert course(*north, positions=(11056, 11058)).azimuths(0) == pytest.approx(135, abs=0.01)
    assert course(*north).times[0] == pytest.approx(-100 + 11057 / 1500, abs=0.01)
    assert np.isnan(course(*north).azimuths(550))


def test_a_track_that_cannot_belong_to_the_recording_is_refused():
    north = np.array([0.1, 0.1]), np.array([10.0, 10.0])
    with pytest.raises(InputError, match="no fixes during the recording"):
        course(*north, times=(8 * 3600, 8 * 3600 + 500))
    with pytest.raises(InputError, match="swapped"):
        course(*north[::-1])
    with pytest.raises(InputError, match="511"):
        course(*north, heading=511)
