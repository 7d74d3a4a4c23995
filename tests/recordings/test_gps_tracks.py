from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError
from jaxdoa.recordings import Recording
from jaxdoa.recordings.gps import GpsTrack, course_of, read_gps
from jaxdoa.recordings.times import parse_times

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
        ("time", "local time", "in UTC"),
        ("51.75,-1.5", "-140.5,51.75", "line 3.*swapped"),
        (":10Z", ":00Z", "seconds were lost"),
        ("51.75", "91", "two fixes"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, CLEAN.replace(old, new))


def test_one_vessel_is_chosen_from_several(tmp_path):
    text = "mmsi,time,lat,lon\n" + "".join(
        f"{vessel},{1716292800 + t},{vessel},1\n" for t in (0, 10) for vessel in (7, 8)
    )
    assert read(tmp_path, text, "8").latitudes.tolist() == [8, 8]
    with pytest.raises(InputError, match="--vessel: 7, 8"):
        read(tmp_path, text)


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
