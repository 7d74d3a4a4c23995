import json
import sys
from datetime import UTC, datetime

import h5py
import numpy as np
import pytest
import scipy.io
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError
from jaxdoa.recordings import Recording, open_array, open_recording
from jaxdoa.recordings.joining import join
from tests.recordings.waves import real_data

COUNTS = np.random.default_rng(0).integers(-30000, 30000, (3, 2000)).astype(np.int16)
SAMPLES = COUNTS / 32768
IQ = SAMPLES + 1j * SAMPLES[::-1]
NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)


def assert_holds(recording, samples):
    np.testing.assert_array_equal(np.concatenate(list(recording.blocks(777)), axis=1), samples)


def write_audio(path, samples=SAMPLES, rate=8000, **options):
    soundfile.write(path, samples.T, rate, subtype="PCM_24", **options)
    return path


@pytest.mark.parametrize("kind", ["WAV", "WAVEX", "RF64", "W64", "FLAC", "AIFF", "CAF"])
def test_audio(tmp_path, kind):
    path = write_audio(tmp_path / f"a.{kind.removesuffix('EX')}", format=kind)
    recording = open_recording(path)
    assert_holds(recording, SAMPLES)
    assert (recording.sample_rate, recording.warnings) == (8000, ())


@pytest.mark.parametrize("kind", ["WAV", "RF64", "W64", "AIFF"])
def test_truncated_audio_says_so(tmp_path, kind):
    path = write_audio(tmp_path / f"a.{kind}")
    path.write_bytes(path.read_bytes()[:-9000])
    recording = open_recording(path)
    assert_holds(recording, SAMPLES[:, :1000])
    assert "truncated" in recording.warnings[0]
    with pytest.raises(InputError, match="leaves a gap"):
        open_recording([path, write_audio(tmp_path / "b.wav")])


@pytest.mark.parametrize("stated", [0, 900, 9001])
def test_samples_past_the_length_in_a_header_are_read(tmp_path, stated):
    path = write_audio(tmp_path / "a.wav")
    head, tail = path.read_bytes().split(b"data", 1)
    path.write_bytes(head + b"data" + stated.to_bytes(4, "little") + tail[4:])
    recording = open_recording(path)
    assert_holds(recording, SAMPLES)
    assert "2000 follow it" in recording.warnings[0]


def test_a_chunk_after_the_samples_is_not_taken_for_more(tmp_path):
    path = write_audio(tmp_path / "a.wav")
    path.write_bytes(path.read_bytes() + b"note" + (100).to_bytes(4, "little") + bytes(100))
    assert_holds(open_recording(path), SAMPLES)


def test_a_rate_that_was_given_wins_and_is_remarked_unless_it_is_rounding(tmp_path):
    path = write_audio(tmp_path / "a.wav", rate=3277)
    exact = open_recording(path, sample_rate=3276.8)
    assert (exact.sample_rate, exact.warnings) == (3276.8, ())
    assert "says 3277 Hz" in open_recording(path, sample_rate=4000).warnings[0]


def write_matrix(path, samples):
    """Beside the samples lie their rate, their times and the sensors' positions."""
    others = {"fs": 8000.0, "t": np.arange(2000.0), "positions": np.eye(3)}
    match path.name:
        case "v4.mat" | "v5.mat":
            scipy.io.savemat(path, {"x": samples, **others}, format=path.stem[1])
        case "struct.mat":
            scipy.io.savemat(path, {"run": {"x": samples, **others, "note": "calm"}})
        case "a.npz":
            np.savez(path, x=samples, **others)
        case "acoular.h5":
            with h5py.File(path, "w") as file:
                file.create_dataset("time_data", data=samples).attrs["sample_freq"] = 8000.0
        case "v73.mat":
            if np.iscomplexobj(samples):
                samples = np.rec.fromarrays([samples.real, samples.imag], names="real,imag")
            with h5py.File(path, "w", userblock_size=512) as file:
                file.update({"x": samples.T, "fs": [[8000.0]]})
            with path.open("r+b") as file:
                file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


MATRICES = ["v4.mat", "v5.mat", "struct.mat", "v73.mat", "a.npz", "acoular.h5"]


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("samples", [COUNTS, IQ])
@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_named_arrays_in_either_order(tmp_path, name, samples, turn):
    recording = open_recording(write_matrix(tmp_path / name, turn(samples)), num_channels=3)
    assert_holds(recording, samples)
    assert (recording.sample_rate, recording.is_complex) == (8000, samples is IQ)


@pytest.mark.parametrize("name", [*MATRICES, "a.npy", "a.flac"])
def test_other_truncated_files_are_refused(tmp_path, name):
    path = write_matrix(tmp_path / name, SAMPLES)
    np.save(tmp_path / "a.npy", SAMPLES)
    write_audio(tmp_path / "a.flac")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cut short"):
        open_recording(path, sample_rate=8000).read()


def test_npy_big_endian_and_what_it_cannot_settle(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, COUNTS.T.astype(">i2"))
    assert_holds(open_recording(path, sample_rate=10), COUNTS)
    with pytest.raises(InputError, match="--sample-rate"):
        open_recording(path)
    for array, cause in [
        (np.ones((40, 40)), "either axis"),
        (np.ones((2, 3, 40)), r"shape \(2, 3, 40\)"),
        (np.array([{}, {}]), "Python objects"),
    ]:
        np.save(path, array)
        with pytest.raises(InputError, match=cause):
            open_recording(path, sample_rate=10)


def test_two_candidate_arrays_need_a_name(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"raw": COUNTS, "filtered": SAMPLES, "Fs": 10})
    with pytest.raises(InputError, match="--variable"):
        open_recording(path)
    with pytest.raises(InputError, match="Did you mean 'filtered'"):
        open_recording(path, variable="filterd")
    assert_holds(open_recording(path, variable="filtered"), SAMPLES)


def interleaved():
    return np.stack([COUNTS.T, COUNTS[::-1].T], axis=-1).astype("<i2").tobytes()


def test_raw_samples(tmp_path):
    (path := tmp_path / "a.cs16").write_bytes(interleaved())
    assert_holds(open_recording(path, num_channels=3, sample_rate=10), IQ)
    with pytest.raises(InputError, match="left over"):
        open_recording(path, num_channels=7, sample_rate=10)
    (path := tmp_path / "a.bin").write_bytes(bytes([0, 255]))
    assert_holds(open_recording(path, raw_format="cu8", sample_rate=10), [[(-1 + 1j) * 255 / 256]])
    with pytest.raises(InputError, match="--raw-format"):
        open_recording(path)


def write_sigmf(path, second=0, more_captures=()):
    pytest.importorskip("sigmf")
    facts = {"datatype": "ci16_le", "sample_rate": 1000, "num_channels": 3, "version": "1.2.0"}
    first = {"sample_start": 0, "frequency": 433e6, "datetime": f"2024-05-01T12:00:0{second}Z"}
    top, *captures = (
        {f"core:{k}": v for k, v in x.items()} for x in (facts, first, *more_captures)
    )
    path.with_suffix(".sigmf-data").write_bytes(interleaved())
    meta = path.with_suffix(".sigmf-meta")
    meta.write_text(json.dumps({"global": top, "captures": captures, "annotations": []}))
    return meta


def test_sigmf_files_join_by_their_times(tmp_path):
    write_sigmf(tmp_path / "a", second=2), write_sigmf(tmp_path / "b")
    recording = open_recording(sorted(tmp_path.iterdir()))
    assert_holds(recording, np.tile(IQ, 2))
    assert (recording.carrier, recording.start_time, recording.warnings) == (433e6, NOON, ())
    with pytest.raises(InputError, match="a gap of 1 s"):
        open_recording([write_sigmf(tmp_path / "a"), write_sigmf(tmp_path / "b", second=3)])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"frequency": 434e6}, "retuned"),
        ({"datetime": "2024-05-01T12:00:05Z"}, "gap"),
        ({"global_index": 1500}, "gap"),
    ],
)
def test_a_break_inside_a_sigmf_file(tmp_path, change, cause):
    with pytest.raises(InputError, match=f"{cause} at sample 1000"):
        open_recording(write_sigmf(tmp_path / "a", 0, [{"sample_start": 1000, **change}]))


def test_a_sigmf_archive_and_its_checksum(tmp_path):
    meta = write_sigmf(tmp_path / "a")
    file = pytest.importorskip("sigmf").fromfile(meta)
    file.archive(tmp_path / "b.sigmf")
    assert_holds(open_recording(tmp_path / "b.sigmf"), IQ)
    meta.write_text(file.dumps())
    assert_holds(open_recording(meta), IQ)
    meta.with_suffix(".sigmf-data").write_bytes(interleaved()[:-12])
    with pytest.raises(InputError, match="hash does not match"):
        open_recording(meta)


def test_a_truncated_sigmf_dataset(tmp_path):
    meta = write_sigmf(tmp_path / "a")
    meta.with_suffix(".sigmf-data").write_bytes(interleaved()[:-5])
    with pytest.raises(InputError, match="cut short"):
        open_recording(meta)


def write_traces(path, *pieces):
    """Each piece is a station, its samples, its start in seconds after noon, and its rate."""
    obspy = pytest.importorskip("obspy")
    noon = obspy.UTCDateTime(NOON)
    traces = [
        obspy.Trace(
            x.astype("f4"), {"station": name, "starttime": noon + at, "sampling_rate": rate}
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
    assert recording.sample_rate == pytest.approx(rate, 1e-7)
    np.testing.assert_allclose(*recording.read(50, -50), atol=2e-3)
    with pytest.raises(InputError, match="rates differ"):
        open_recording([files[0], write_traces(files[1], ("B", times, 0, 100))])


@pytest.mark.parametrize(("name", "module"), [("a.mseed", "obspy"), ("a.sigmf", "sigmf")])
def test_a_missing_extra_is_explained(tmp_path, monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).write_text("x")
    with pytest.raises(InputError, match=f"pip install {module}"):
        open_recording(tmp_path / name)


def test_one_file_a_channel_in_the_order_of_a_wildcard(tmp_path):
    files = [write_audio(tmp_path / f"ch{n}.wav", x) for n, x in enumerate(SAMPLES, 9)]
    assert_holds(open_recording(sorted(files)), SAMPLES)
    assert_holds(open_recording(files[::-1]), SAMPLES[::-1])


@pytest.mark.parametrize(
    ("first", "second", "rate", "cause"),
    [
        (SAMPLES, SAMPLES, 4000, "differ in sample rate"),
        (SAMPLES, SAMPLES[:2], 8000, "number of channels"),
        (SAMPLES[0], SAMPLES[1, 1:], 8000, "number of samples"),
    ],
)
def test_files_that_disagree(tmp_path, first, second, rate, cause):
    files = write_audio(tmp_path / "a.wav", first), write_audio(tmp_path / "b.wav", second, rate)
    with pytest.raises(InputError, match=cause):
        open_recording(files)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sets(st.integers(1, 1999), max_size=4), st.integers(0, 1999), st.integers(1, 2500))
def test_any_excerpt_of_any_run_of_files(cuts, start, length):
    parts = [Recording.from_samples(x, 10) for x in np.split(SAMPLES, sorted(cuts), axis=1)]
    excerpt = join(parts, 3).select([2, 0]).excerpt(start / 10, length / 10)
    assert_holds(excerpt, SAMPLES[[2, 0], start : start + length])


def test_start_times_are_in_utc(tmp_path):
    path = write_audio(tmp_path / "a.wav", rate=100)
    later = open_recording(path, start_time="2024-05-01T04:00:00-08:00").excerpt(5)
    assert later.start_time.isoformat() == "2024-05-01T12:00:05+00:00"
    with pytest.raises(InputError, match="time zone"):
        open_recording(path, start_time="2024-05-01T04:00:00")


def test_yellowknife_stations_are_matched_to_traces_by_name():
    pytest.importorskip("obspy"), pytest.importorskip("pyproj")
    folder = real_data("yellowknife")
    _, positions = open_array(list(folder.glob("*.mseed")), folder / "array_yellowknife.xml")
    surveyed = np.loadtxt(folder / "geometry.csv", delimiter=",", skiprows=1)
    assert np.ptp(positions - surveyed, axis=0).max() < 20
