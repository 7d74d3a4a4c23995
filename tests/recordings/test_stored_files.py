"""Files in `stored` were written when their format version was new. Never remake them."""

from pathlib import Path

import numpy as np

from jaxdoa.recordings import load_calibration, load_record

STORED = Path(__file__).parent / "stored"


def test_a_calibration_of_version_1_opens_whole():
    loaded = load_calibration(STORED / "calibration-1.json")
    np.testing.assert_allclose(loaded.gains, [1, 2j, 0], atol=1e-12)
    assert loaded.delays.tolist() == [0, 1e-3, 0]
    assert (loaded.reference, tuple(loaded.band), loaded.is_blind) == (100, (90, 110), False)
    assert list(loaded.channels) == [0, 1, 5]
    assert loaded.positions.tolist() == [[0, 0, 0], [1, 0, 0], [3, 0, 0]]


def test_a_bearing_time_record_of_version_1_opens_whole():
    record = load_record(STORED / "record-1.nc")
    expected = {
        "time": np.array(["2024-05-01T12:00:03", "2024-05-01T12:00:09"], "datetime64[ns]"),
        "angle": [0, 90, 180],
        "angles": [[60, 120], [61, np.nan]],
        "elevations": np.full((2, 2), np.nan),
        "std": [[0.5, 0.25], [0.75, np.nan]],
        "powers": [[4, 2], [8, np.nan]],
        "tracks": [[0, 1], [0, -1]],
        "spectrum": [[1, 2, 3], [4, 5, 6]],
        "clipped": [0, 1],
        "rejected": [0, 0.125],
        "status": [0, 1],
        "true_angle": [60.5, np.nan],
    }
    np.testing.assert_equal({name: x.values for name, x in record.variables.items()}, expected)
    settings = {"method": "selfcal", "band_hz": [90, 110], "frame_s": 6, "skipped_s": 2}
    settings |= {"recording": "sea.wav"}
    np.testing.assert_equal({name: record.attrs[name] for name in settings}, settings)
