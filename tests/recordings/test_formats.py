import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdoa import InputError
from jaxdoa.recordings import Recording, open_recording
from jaxdoa.recordings.joining import join
from tests.recordings.samples import COUNTS, IQ, SAMPLES, assert_holds, interleaved, write_audio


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


def test_raw_samples(tmp_path):
    (path := tmp_path / "a.cs16").write_bytes(interleaved())
    assert_holds(open_recording(path, num_channels=3, sample_rate=10), IQ)
    with pytest.raises(InputError, match="left over"):
        open_recording(path, num_channels=7, sample_rate=10)
    (path := tmp_path / "a.bin").write_bytes(bytes([0, 255]))
    assert_holds(open_recording(path, raw_format="cu8", sample_rate=10), [[(-1 + 1j) * 255 / 256]])
    with pytest.raises(InputError, match="--raw-format"):
        open_recording(path)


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
