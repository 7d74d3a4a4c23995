import struct
import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdoa import InputError
from jaxdoa.recordings import open_array, open_recording
from tests.recordings.samples import COUNTS, NOON, assert_holds, quick
from tests.recordings.waves import real_data

obspy = pytest.importorskip("obspy")


def write_traces(path, *pieces):
    """Each piece is STATION.CODE, its samples, its start in seconds after noon, and its rate."""
    noon = obspy.UTCDateTime(NOON)
    traces = [
        obspy.Trace(
            x.astype("f4"),
            dict(zip(("station", "channel"), name.split("."), strict=False))
            | {"starttime": noon + at, "sampling_rate": rate},
        )
        for name, x, at, rate in pieces
    ]
    obspy.Stream(traces).write(str(path), format=path.suffix[1:].upper())
    return path


def test_miniseed_gives_the_common_time_and_refuses_only_the_gap(tmp_path):
    a, b = COUNTS[:2]
    pieces = ("A", a, 0, 20), ("B", b[20:1000], 1, 20), ("B", b[1200:], 60, 20)
    recording = open_recording(write_traces(tmp_path / "a[1].mseed", *pieces))
    assert recording.start_time == NOON.replace(second=1)
    assert_holds(recording.excerpt(0, 49), COUNTS[:2, 20:1000])
    assert_holds(recording.excerpt(59), COUNTS[:2, 1200:])
    with pytest.raises(InputError, match=r"B.. has a gap 49 s in"):
        recording.read()


def test_truncated_miniseed_says_so(tmp_path):
    path = write_traces(tmp_path / "a.mseed", ("A", COUNTS[0], 0, 20))
    path.write_bytes(path.read_bytes()[:-100])
    assert "truncated" in " ".join(open_recording(path).warnings)


def test_sac_keeps_its_rate_and_channels_are_brought_to_one_clock(tmp_path):
    rate, lag = 3276.8, 1.5e-4
    times = np.arange(2000) / rate
    files = [
        write_traces(tmp_path / f"{name}.sac", (name, np.sin(2000 * (times + at)), at, rate))
        for name, at in (("A", 0), ("B", lag))
    ]
    recording = open_recording(files)
    assert recording.sample_rate == rate
    np.testing.assert_allclose(*recording.read(50, -50), atol=2e-3)
    with pytest.raises(InputError, match="rates differ"):
        open_recording([files[0], write_traces(files[1], ("B", times, 0, 100))])


def test_yellowknife_stations_are_matched_to_traces_by_name():
    pytest.importorskip("pyproj")
    folder = real_data("yellowknife")
    _, positions = open_array(list(folder.glob("*.mseed")), folder / "array_yellowknife.xml")
    surveyed = np.loadtxt(folder / "geometry.csv", delimiter=",", skiprows=1)
    assert np.ptp(positions - surveyed, axis=0).max() < 20


def test_a_missing_extra_is_explained(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "obspy", None)
    (tmp_path / "a.mseed").write_text("x")
    with pytest.raises(InputError, match="pip install obspy"):
        open_recording(tmp_path / "a.mseed")


def test_three_hours_of_sac_at_125_hz(tmp_path):
    hours = np.resize(COUNTS, (3, 2, 450000))
    files = [
        write_traces(tmp_path / f"{name}{hour}.sac", (name, samples, 3600 * hour, 125))
        for hour in range(3)
        for name, samples in zip("AB", hours[hour], strict=True)
    ]
    recording = open_recording(files)
    np.testing.assert_array_equal(recording.read(), np.hstack(hours))
    assert (recording.sample_rate, recording.warnings) == (125, ())


def write_sac(path, samples=COUNTS[0], byteorder="little", **header):
    """Unless the header says otherwise, the reference time is noon."""
    from obspy.io.sac import SACTrace

    noon = {"nzyear": 2024, "nzjday": 122, "nzhour": 12, "kstnm": "A", "delta": 0.008}
    SACTrace(data=samples.astype("f4"), **noon | header).write(str(path), byteorder=byteorder)
    return path


@quick
@given(
    st.sampled_from([0.1, 1 / 30, 3, 19.2, 40, 125, 250, 1 / 0.003, 3276.8]),
    st.floats(-300, 86400),
    st.sets(st.integers(1, 1998), max_size=3),
    st.integers(0, 1),
)
def test_sac_cut_anywhere_and_timed_from_one_reference(tmp_path_factory, rate, b, cuts, shared):
    """B is in single precision, and some programs repeat the sample at each cut."""
    folder, edges = tmp_path_factory.mktemp("sac"), [0, *sorted(cuts), 2000]
    b = min(b, 1e6 / rate)
    files = [
        write_sac(
            folder / f"{n}.sac", COUNTS[0, at : end + shared], delta=1 / rate, b=b + at / rate
        )
        for n, (at, end) in enumerate(pairwise(edges))
    ]
    recording = open_recording(files[::-1])
    assert_holds(recording, COUNTS[:1])
    assert recording.sample_rate == pytest.approx(rate, 1e-12)


@pytest.mark.parametrize("suffix", ["sac", "mseed"])
def test_files_of_a_station_that_samples_between_the_others_have_no_seam(tmp_path, suffix):
    times = np.arange(2000) / 20
    pieces = [("A", 0, times), ("B", 0.02, times[:900]), ("B", 0.02, times[900:])]
    files = [
        write_traces(tmp_path / f"{n}.{suffix}", (name, np.sin(9 * (t + lag)), t[0] + lag, 20))
        for n, (name, lag, t) in enumerate(pieces)
    ]
    np.testing.assert_allclose(*open_recording(files).read(20, -20), atol=1e-3)


def test_traces_that_overlap_and_disagree(tmp_path):
    path = write_traces(tmp_path / "a.mseed", ("A", COUNTS[0], 0, 20), ("A", COUNTS[1], 50, 20))
    with pytest.raises(InputError, match="overlap and disagree"):
        open_recording(path).read()


@pytest.mark.parametrize(("order", "layout"), [("little", "<2d160x"), ("big", ">2d160x")])
def test_sac_version_7_has_its_times_in_a_footer(tmp_path, order, layout):
    delta, b = 0.00800000123, 86400.0012
    path = write_sac(tmp_path / "a.sac", delta=delta, b=b, nvhdr=7, byteorder=order)
    path.write_bytes(path.read_bytes() + struct.pack(layout, delta, b))
    recording = open_recording(path)
    assert_holds(recording, COUNTS[:1])
    assert (recording.sample_rate, (recording.start_time - NOON).total_seconds()) == (1 / delta, b)


def test_sac_without_a_date_does_not_start_in_1970(tmp_path):
    path = write_sac(tmp_path / "a.sac")
    stored = path.read_bytes()
    path.write_bytes(stored[:280] + struct.pack("<i", -12345) * 6 + stored[304:])
    assert open_recording(path).start_time is None


@pytest.mark.parametrize("header", [{"leven": False}, {"iftype": "iamph"}])
def test_sac_that_is_no_time_series(tmp_path, header):
    with pytest.raises(InputError, match="not an evenly sampled time series"):
        open_recording(write_sac(tmp_path / "a.sac", **header))


@pytest.mark.parametrize("size", [100, 4000, 9000])
def test_sac_of_the_wrong_size(tmp_path, size):
    path = write_sac(tmp_path / "a.sac")
    path.write_bytes((path.read_bytes() * 2)[:size])
    with pytest.raises(InputError, match="cut short, damaged"):
        open_recording(path)


def test_a_garbled_miniseed_record(tmp_path):
    path = write_traces(tmp_path / "a.mseed", ("A", COUNTS[0], 0, 20))
    stored = bytearray(path.read_bytes())
    # The station's name, and the count of blockettes, so that libmseed complains by that name.
    stored[10], stored[39] = 255, 9
    path.write_bytes(stored)
    with pytest.raises(InputError, match="garbled"):
        open_recording(path)


def test_miniseed_3_is_named(tmp_path):
    (path := tmp_path / "a.mseed").write_bytes(b"MS\x03" + bytes(500))
    with pytest.raises(InputError, match="miniSEED 3"):
        open_recording(path)


def test_a_station_log_is_not_a_channel(tmp_path):
    path = write_traces(tmp_path / "a.mseed", ("A.BHZ", COUNTS[0], 0, 20))
    log = obspy.Trace(np.frombuffer(b"GPS locked", "S1"), {"channel": "LOG", "sampling_rate": 0})
    log.write(str(tmp_path / "log.mseed"), format="MSEED")
    assert_holds(open_recording([path, tmp_path / "log.mseed"]), COUNTS[:1])


def write_stations(path, names):
    """The nth trace holds n throughout."""
    return write_traces(path, *((name, np.full(50, n), 0, 20) for n, name in enumerate(names)))


@quick
@given(
    st.permutations([f"{x}.BH{y}" for x in "ABC" for y in "ZNE"]), st.sampled_from([None, *"ZnE"])
)
def test_one_orientation_of_three(tmp_path_factory, names, component):
    path = write_stations(tmp_path_factory.mktemp("three") / "a.mseed", names)
    recording = open_recording(path, component=component)
    wanted = [n for n, name in enumerate(names) if name[-1] == (component or "Z").upper()]
    assert recording.read()[:, 0].tolist() == wanted
    assert any("only the vertical" in x for x in recording.warnings) == (component is None)


@pytest.mark.parametrize(
    ("names", "component", "read", "warning"),
    [
        ("A.BHZ B.SHZ", None, [0, 1], ""),
        ("A.BHN B.BHN", None, [0, 1], ""),
        ("A.CD1 A.CD2 A.CD3", None, [0, 1, 2], ""),
        ("A.BHZ A.BHN B.BHN C.BHZ", None, [0, 3], "lack of component Z: B"),
        ("A.BHZ A.BDF B.BHZ B.BDF", "BDF", [1, 3], ""),
        ("A.BHZ A.HNZ B.BHZ B.HNZ", "HNZ", [1, 3], ""),
        ("A.BHZ A.BH1 B.BHZ B.BH1", "1", [1, 3], "None is rotated"),
        ("A.BHZ A.BHN", "*", [0, 1], ""),
    ],
)
def test_which_traces_are_read(tmp_path, names, component, read, warning):
    path = write_stations(tmp_path / "a.mseed", names.split())
    recording = open_recording(path, component=component)
    assert recording.read()[:, 0].tolist() == read
    assert warning in recording.warnings[-1] if warning else not recording.warnings


@pytest.mark.parametrize(
    ("names", "component", "cause"),
    [
        ("A.BHN A.BHE B.BHN B.BHE", None, "components BHE, BHN. Choose one with --component"),
        ("A.BHN B.BHE", None, "Choose one"),
        ("A.BHZ A.HNZ", None, "Choose one"),
        ("A.BHZ B.BHZ", "N", "No trace has the component 'N'"),
    ],
)
def test_components_are_never_mixed(tmp_path, names, component, cause):
    with pytest.raises(InputError, match=cause):
        open_recording(write_stations(tmp_path / "a.mseed", names.split()), component=component)
