"""Known samples, for the tests of each format to write and read back."""

from datetime import UTC, datetime

import numpy as np
import soundfile
from hypothesis import settings

quick = settings(derandomize=True, deadline=None, max_examples=40)
COUNTS = np.random.default_rng(0).integers(-30000, 30000, (3, 2000)).astype(np.int16)
SAMPLES = COUNTS / 32768
IQ = SAMPLES + 1j * SAMPLES[::-1]
NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)


def assert_holds(recording, samples):
    np.testing.assert_array_equal(np.concatenate(list(recording.blocks(777)), axis=1), samples)


def write_audio(path, samples=SAMPLES, rate=8000, subtype="PCM_24", **options):
    soundfile.write(path, samples.T, rate, subtype=subtype, **options)
    return path


def interleaved():
    return np.stack([COUNTS.T, COUNTS[::-1].T], axis=-1).astype("<i2").tobytes()
