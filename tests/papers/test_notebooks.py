import json
import re
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def code_cells(path):
    return [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]


def first_bearings(names):
    np.testing.assert_allclose(np.sort(names["found"]["selfcal"].angles), [70, 82], atol=1.5)


def self_calibration(names):
    assert (names["results"].rmse.sel(snr=20) < 2).all()
    assert np.isinf(names["blind"].std).all()


def impulsive_noise(names):
    np.testing.assert_allclose(np.sort(names["found"].angles), [45, 60, 90], atol=0.5)


def checking_a_bound(names):
    assert np.abs(names["wrong"] / names["autodiff"] - 1).max() > 0.5


def your_own_estimator(names):
    assert names["results"].rmse.sel(estimator="min-norm", snr=20) < 0.3


def sea_trial(names):
    assert names["errors"]["100 s with the GPS"] < names["errors"]["none"] / 5


def your_recording(names):
    assert names["load_record"](names["results"] / "record.nc").sizes["time"] == 10


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_what_it_says(path, monkeypatch, tmp_path):
    if "sea-trial" in path.stem:
        pytest.importorskip("pyproj")
    monkeypatch.setenv("JAXDOA_NOTEBOOK_TRIALS", "2")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = {}
    for cell in code_cells(path):
        exec(re.sub(r"(?m)^%.*", "", "".join(cell["source"])), names)
    plt.close("all")
    globals()[path.stem[2:].replace("-", "_")](names)


def test_the_notebooks_are_stored_with_pictures_and_no_errors():
    # The last is a form for the user's own files, and is stored blank.
    paths = sorted(NOTEBOOKS.glob("*.ipynb"))[:-1]
    assert len(paths) == 6
    for path in paths:
        outputs = [output for cell in code_cells(path) for output in cell["outputs"]]
        assert any("image/png" in output.get("data", {}) for output in outputs)
        assert not any("traceback" in x or x.get("name") == "stderr" for x in outputs)
        assert path.stat().st_size < 900_000
