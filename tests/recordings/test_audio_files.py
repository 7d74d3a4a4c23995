import struct
from datetime import datetime, timedelta

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from jaxdoa import InputError
from jaxdoa.recordings import open_recording
from tests.recordings.samples import SAMPLES, assert_holds, quick, write_audio

CHUNKED = ["WAV", "RF64", "W64", "AIFF", "CAF"]


@pytest.mark.parametrize("kind", ["WAV", "WAVEX", "RF64", "W64", "FLAC", "AIFF", "CAF"])
def test_audio(tmp_path, kind):
    path = write_audio(tmp_path / f"a.{kind.removesuffix('EX')}", format=kind)
    recording = open_recording(path)
    assert_holds(recording, SAMPLES)
    assert (recording.sample_rate, recording.warnings) == (8000, ())


@pytest.mark.parametrize("kind", CHUNKED)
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


def overwrite(path, after, skip, replacement):
    stored = path.read_bytes()
    at = stored.index(after) + len(after) + skip
    path.write_bytes(stored[:at] + replacement + stored[at + len(replacement) :])
    return path


@quick
@given(
    st.sampled_from(CHUNKED),
    st.sampled_from([("PCM_16", 2), ("PCM_24", 3), ("FLOAT", 4), ("DOUBLE", 8)]),
    st.integers(2, 56),
    st.integers(1, 199),
)
def test_a_cut_anywhere_in_any_number_of_channels(tmp_path_factory, kind, subtype, count, lost):
    folder, samples = tmp_path_factory.mktemp("cut"), np.resize(SAMPLES, (count, 100))
    path = write_audio(folder / f"a.{kind}", samples, subtype=subtype[0])
    path.write_bytes(path.read_bytes()[:-lost])
    assert_holds(open_recording(path), samples[:, : -lost // (count * subtype[1])])
    with pytest.raises(InputError, match="truncated, which leaves a gap"):
        open_recording([path, write_audio(folder / "b.wav", samples)])


def test_half_of_a_float_wav_whose_peak_chunk_fills_the_log(tmp_path):
    samples = np.resize(SAMPLES, (56, 2000))
    files = [write_audio(tmp_path / f"{name}.wav", samples, subtype="FLOAT") for name in "ab"]
    files[0].write_bytes(files[0].read_bytes()[: files[0].stat().st_size // 2])
    with pytest.raises(InputError, match=r"a\.wav is truncated"):
        open_recording(files)


@pytest.mark.parametrize(
    ("kind", "endian", "after", "skip", "size"),
    [
        ("WAV", "BIG", b"data", 0, bytes(4)),
        ("RF64", "FILE", b"ds64", 12, bytes(8)),
        ("W64", "FILE", b"data", 12, struct.pack("<Q", 24)),
        ("AIFF", "FILE", b"SSND", 0, struct.pack(">I", 8)),
        ("AIFF", "LITTLE", b"SSND", 0, struct.pack(">I", 8)),
        ("CAF", "FILE", b"data", 0, struct.pack(">Q", 4)),
    ],
)
def test_a_header_that_a_crash_left_empty(tmp_path, kind, endian, after, skip, size):
    path = write_audio(tmp_path / f"a.{kind}", endian=endian)
    recording = open_recording(overwrite(path, after, skip, size))
    assert_holds(recording, SAMPLES)
    assert "counts 0 samples, but 2000 follow it" in recording.warnings[0]


@pytest.mark.parametrize(("kind", "size"), [("WAV", 4), ("CAF", 8)])
def test_a_size_that_was_left_open_is_no_truncation(tmp_path, kind, size):
    path = overwrite(write_audio(tmp_path / f"a.{kind}"), b"data", 0, b"\xff" * size)
    recording = open_recording(path)
    assert_holds(recording, SAMPLES)
    assert recording.warnings == ()


@pytest.mark.parametrize("kind", CHUNKED)
def test_a_title_after_an_odd_number_of_bytes(tmp_path, kind):
    with soundfile.SoundFile(path := tmp_path / f"a.{kind}", "w", 8000, 3, "PCM_24") as file:
        file.write(SAMPLES[:, :1001].T)
        if kind != "W64":
            file.title = "Added when the samples were written"
    assert_holds(open_recording(path), SAMPLES[:, :1001])


def test_a_chunk_after_the_samples_of_a_w64(tmp_path):
    path = write_audio(tmp_path / "a.w64")
    path.write_bytes(path.read_bytes() + b"junk" + bytes(12) + struct.pack("<Q", 624) + bytes(600))
    assert_holds(open_recording(path), SAMPLES)


@pytest.mark.parametrize(
    ("kind", "after", "skip", "rate"),
    [
        ("CAF", b"desc", 8, struct.pack(">d", 3276.8)),
        ("AIFF", b"COMM", 12, bytes.fromhex("400acccccccccccccccd")),
    ],
)
def test_a_fraction_of_a_hertz_is_kept(tmp_path, kind, after, skip, rate):
    path = overwrite(write_audio(tmp_path / f"a.{kind}"), after, skip, rate)
    assert open_recording(path).sample_rate == 3276.8


def write_streamed_flac(path, samples):
    """STREAMINFO counts 0 samples, in the 36 bits that end at byte 26."""
    return overwrite(write_audio(path, samples), b"fLaC", 18, bytes(4))


@quick
@given(st.integers(1, 10000), st.integers(0, 10000))
def test_a_flac_of_unknown_length_from_any_sample_to_its_end(tmp_path_factory, length, first):
    samples = np.tile(SAMPLES, 5)[:, :length]
    path = write_streamed_flac(tmp_path_factory.mktemp("flac") / "a.flac", samples)
    np.testing.assert_array_equal(open_recording(path).read(first), samples[:, first:])


def test_a_flac_of_unknown_length_that_is_cut_short(tmp_path):
    path = write_streamed_flac(tmp_path / "a.flac", np.tile(SAMPLES, 5))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="cut short"):
        open_recording(path)


def write_broadcast(path, created, reference, samples=SAMPLES):
    """20 s at 100 Hz, `created` seconds after 23:59:50. `reference` counts samples of the day."""
    time = datetime(2024, 5, 1, 23, 59, 50) + timedelta(seconds=created)
    bext = struct.pack("<320x18sQ256x", f"{time:%Y-%m-%d%H:%M:%S}".encode(), reference)
    stored = write_audio(path, samples, rate=100).read_bytes()
    body = b"WAVEbext" + struct.pack("<I", len(bext)) + bext + stored[12:]
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    return path


@pytest.mark.parametrize(
    ("created", "references"),
    [(20, (0, 0)), (21, (0, 0)), (0, (500, 2500)), (20, (8639000, 1000)), (0, (8639000, 1000))],
)
def test_broadcast_waves_are_ordered_by_whichever_clock_runs(tmp_path, created, references):
    later = write_broadcast(tmp_path / "a.wav", created, references[1], -SAMPLES)
    recording = open_recording([later, write_broadcast(tmp_path / "b.wav", 0, references[0])])
    assert_holds(recording, np.hstack([SAMPLES, -SAMPLES]))
    assert (recording.start_time, recording.warnings) == (None, ())


@pytest.mark.parametrize(
    ("created", "reference"), [(600, 60000), (600, 0), (0, 60000), (600, 2000)]
)
def test_broadcast_waves_ten_minutes_apart(tmp_path, created, reference):
    files = [write_broadcast(tmp_path / "a.wav", 0, 0)]
    files.append(write_broadcast(tmp_path / "b.wav", created, reference))
    with pytest.raises(InputError, match="a gap of 580 s"):
        open_recording(files, start_time="2024-05-01T12:00:00Z")
    assert_holds(open_recording(files, ignore_clocks=True), np.tile(SAMPLES, 2))


def test_broadcast_waves_whose_clocks_stand_still_are_taken_as_given(tmp_path):
    recording = open_recording([write_broadcast(tmp_path / f"{x}.wav", 0, 0) for x in "ab"])
    assert "no start times" in recording.warnings[0]


def test_broadcast_waves_side_by_side(tmp_path):
    first = write_broadcast(tmp_path / "a.wav", 0, 100, SAMPLES[0])
    second = write_broadcast(tmp_path / "b.wav", 1, 130, SAMPLES[1, 30:])
    assert_holds(open_recording([first, second]), SAMPLES[:2, 30:])
    with pytest.raises(InputError, match="differ in start time"):
        open_recording([first, write_broadcast(second, 600, 100, SAMPLES[1])])
