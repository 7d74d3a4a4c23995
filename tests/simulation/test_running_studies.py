import csv
import subprocess
import sys

import jax
import numpy as np
import pytest
import soundfile
import xarray as xr
from typer.testing import CliRunner

from jaxdoa import InputError, estimate
from jaxdoa.cli import app
from jaxdoa.plots.examples import plot_convergence, plot_densities, plot_recovery, plot_spectra
from jaxdoa.plots.study import plot_study
from jaxdoa.simulation import (
    draw_trials,
    load_scenario,
    load_study,
    run_study,
    save_csv,
    save_study,
    scenario_of,
    study_bounds,
)
from jaxdoa.simulation.checkpoint import open_checkpoint
from tests.simulation import small_study
from tests.simulation.small_study import BASE, TIMES, TOML, lag_one


@pytest.fixture(scope="module")
def results():
    return run_study(BASE, estimators={"=mine": lag_one})


def test_scores_are_those_of_a_loop_written_by_hand(results):
    trials, array = draw_trials(BASE.replace({"snr": 10}), np.int64(20)), BASE.array.build()
    found = {
        "cbf": estimate(trials.snapshots, array, "cbf", 1).angles[:, 0],
        "=mine": np.array([lag_one(y, array, 1) for y in np.asarray(trials.snapshots)]),
    }
    for label, angles in found.items():
        errors, scores = angles - trials.truth.angles[:, 0], results.sel(estimator=label, snr=10)
        assert scores.rmse.item() == pytest.approx(float(np.mean(errors**2)) ** 0.5, rel=1e-3)
        assert scores.bias.item() == pytest.approx(float(errors.mean()), abs=1e-4)
        assert scores.rmse_low < scores.rmse < scores.rmse_high
    assert results.coverage.sel(estimator="=mine").isnull().all()


def test_the_bound_of_one_source_is_the_textbook_one(results):
    snr = 10 ** (results.snr.values / 10)
    variance = 6 / (40 * 6 * 35 * snr) * (1 + 1 / (6 * snr)) / (np.pi * np.sin(np.deg2rad(70))) ** 2
    np.testing.assert_allclose(results.bound, np.rad2deg(np.sqrt(variance)), rtol=2e-3)


def test_unknown_gains_bound_only_the_scores_without_the_ramp():
    bounds = study_bounds(load_scenario("sensor-errors").replace({"snr": 5, "sources.jitter": 0}))
    assert bounds.bound_ramp_out.item() == pytest.approx(np.hypot(0.4826, 0.5237) / 2**0.5, 2e-4)
    assert bounds.bound.isnull()
    assert "ramp" in bounds.bound_notes


def test_impulses_have_a_bound_only_where_they_have_a_density():
    laws = [{"law": "mixture", "share": 0.3, "ratio": 30}, {"law": "alpha-stable", "alpha": 1.5}]
    bounds = study_bounds(BASE.replace({"snr": 0, "sweep.noise": laws}))
    variance = 6 * 1.623 / (40 * 6 * 35) * (1 + 1.623 / 6) / (np.pi * np.sin(np.deg2rad(70))) ** 2
    np.testing.assert_allclose(bounds.bound, [np.rad2deg(variance**0.5), np.nan], rtol=2e-3)


def test_chunk_size_changes_no_score():
    scenario, mine = BASE.replace({"trials": 27}), {"=mine": lag_one}
    small, large = (run_study(scenario, estimators=mine, chunk_size=n) for n in np.array([10, 20]))
    xr.testing.assert_allclose(small.drop_vars(TIMES), large.drop_vars(TIMES), atol=1e-4)


def test_other_levels_and_seeds_compile_nothing(results, caplog):
    changes = {"sweep.snr": [3, 4.5], "seed": 9, "noise.variance": 2, "sources.angles": [50]}
    with jax.log_compiles():
        run_study(BASE.replace(changes))
        jax.jit(lambda x: x)(1)
    assert caplog.text.count("Compiling") == 1


def test_failed_trials_are_charged_a_blind_guess():
    def raises(snapshots, array, num_sources):
        snapshots[:] = 0
        raise RuntimeError("no luck")

    functions = {
        "raises": raises,
        "nan": lambda *_: np.nan,
        "none": lambda *_: None,
        "too many": lambda *_: [60, 70],
        "good": lambda *trial: {"angles": lag_one(*trial), "std": 9, "steps": 3},
    }
    with pytest.warns(UserWarning, match="count as failed") as caught:
        scores = run_study(BASE.replace({"snr": 10}), estimators=functions)
    assert "no luck" in str(caught[0].message)
    failed, good = scores.sel(estimator=list(functions)[:-1]), scores.sel(estimator="good")
    assert (failed.failure_rate == 1).all()
    np.testing.assert_allclose(failed.rmse, np.hypot(180 / 12**0.5, 20), rtol=0.01)
    assert (good.failure_rate, good.coverage, good.steps) == (0, 1, 3)


def test_a_killed_study_loses_one_chunk_and_resumes_to_the_same_scores(results, tmp_path):
    (tmp_path / "a.toml").write_text(TOML.replace('methods = ["cbf"]', "bound.model = 'none'"))
    # Eight calls identify the function. The 35th trial is in the fourth and last chunk.
    code = f"""
import os, runpy, sys
from jaxdoa.simulation import run_study
lag_one, calls = runpy.run_path({small_study.__file__!r})["lag_one"], []
def dying(*trial):
    calls.append(1)
    return os._exit(9) if len(calls) == int(sys.argv[1]) else lag_one(*trial)
run_study("a.toml", "a.nc", estimators={{"=mine": dying}})
print(len(calls))
"""

    def run(last_call):
        command = [sys.executable, "-c", code, str(last_call)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert run(8 + 35).returncode == 9
    scenario, output = load_scenario(tmp_path / "a.toml"), tmp_path / "a.nc"
    with pytest.raises(InputError, match="another study"):
        run_study(scenario.replace({"seed": 1}), output, estimators={"=mine": lag_one})
    again = run(0)
    assert int(again.stdout) == 8 + 10 and "Resumed a.nc" in again.stderr
    resumed = load_study(output)
    for name in ("rmse", "rmse_high", "bias", "outlier_rate"):
        xr.testing.assert_equal(resumed[name], results[name].sel(estimator=["=mine"]))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.nc", "a.toml"]


def test_only_the_same_study_may_use_an_output(tmp_path):
    output, mine = tmp_path / "a.nc", {"mine": lag_one}
    with open_checkpoint(output, ""), pytest.raises(InputError, match="is running"):
        run_study(BASE, output, estimators=mine)
    first = run_study(BASE, output, estimators=mine)
    saved = output.read_bytes()
    xr.testing.assert_equal(run_study(BASE, output, estimators=mine), first)
    edited = {"mine": lambda *trial: lag_one(*trial) + 0.1}
    for scenario, estimators in ((BASE.replace({"trials": 21}), mine), (BASE, edited), (BASE, {})):
        with pytest.raises(InputError, match="another study"):
            run_study(scenario, output, estimators=estimators)
    assert output.read_bytes() == saved
    (tmp_path / "notes.nc").write_text("notes")
    with pytest.raises(InputError, match="Cannot read"):
        run_study(BASE, tmp_path / "notes.nc")


def test_saved_results_hold_their_scenario_and_version(results, tmp_path):
    save_study(results, tmp_path / "a.nc")
    loaded = load_study(tmp_path / "a.nc")
    xr.testing.assert_identical(loaded, results)
    assert (scenario_of(loaded), loaded.seed, loaded.format_version) == (BASE, 0, 1)
    save_study(results.assign_attrs(format_version=2), tmp_path / "a.nc")
    with pytest.raises(InputError, match="format version 2"):
        load_study(tmp_path / "a.nc")


def test_csv_has_a_row_for_each_method_and_point_and_no_formula(results, tmp_path):
    save_csv(results, tmp_path / "a.csv")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [row["estimator"] for row in rows] == ["cbf", "cbf", "'=mine", "'=mine"]
    assert [float(row["bias_0"]) for row in rows] == results.bias.values.ravel().tolist()


def test_the_picture_holds_the_scores_and_the_bound(results):
    rmse, bias = plot_study(results, ["rmse", "bias"]).axes
    np.testing.assert_array_equal(
        [x.get_ydata() for x in rmse.lines], [*results.rmse, results.bound]
    )
    np.testing.assert_array_equal([x.get_ydata() for x in bias.lines], results.bias[..., 0])
    assert len(plot_study(results.sel(snr=0, estimator="cbf")).axes[0].lines) == 2


def test_sweeps_of_lists_and_options_are_saved_and_drawn(tmp_path):
    sweep = {"sources.angles": [[70], [70, 120]], "methods.cbf.dtype": ["complex64", "complex128"]}
    scenario = BASE.replace({"sweep": sweep, "bound.model": "none"})
    run_study(scenario, tmp_path / "a.nc")
    scores = load_study(tmp_path / "a.nc")
    assert scores.bias.sel({"sources.angles": "[70]"}).isnull().all("estimator")[
        0
    ].values.tolist() == [0, 1]
    np.testing.assert_allclose(scores.rmse[..., 0], scores.rmse[..., 1], rtol=0.01)
    assert len(plot_study(scores).axes) == 2


@pytest.mark.parametrize(
    ("plot", "changes", "message"),
    [
        (plot_spectra, {"array": {"kind": "ring", "sensors": 5, "radius": 1}}, "only for a line"),
        (plot_recovery, {"noise.law": "recorded"}, "not recorded"),
        (plot_convergence, {"methods": []}, "needs a method"),
        (plot_densities, {}, "must be 'student-t'"),
    ],
)
def test_a_figure_refuses_a_scenario_that_it_cannot_show(plot, changes, message):
    with pytest.raises(InputError, match=message):
        plot(BASE.replace(changes))


def test_the_commands(results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.toml").write_text(TOML)
    done = CliRunner().invoke(app, ["study", "a.toml"], catch_exceptions=False)
    assert f"{results.rmse[0, 1].item():#.3g}" in done.stdout
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".csv", ".nc", ".png", ".toml"]
    assert f"{results.bound[1].item():#.4g}" in CliRunner().invoke(app, ["bound", "a.toml"]).stdout
    assert "sensor-errors" in CliRunner().invoke(app, ["study"]).stdout
    (tmp_path / "a.nc").unlink()
    assert "a.csv exists" in str(CliRunner().invoke(app, ["study", "a.toml"]).exception)


def test_the_command_cuts_noise_from_a_file_beside_the_scenario(results, tmp_path):
    soundfile.write(tmp_path / "sea.wav", np.random.default_rng(0).normal(0, 0.1, 80_000), 8000)
    noise = 'noise = { law = "recorded", file = "sea.wav", band = [900, 1100] }'
    (tmp_path / "a.toml").write_text(TOML + noise)
    arguments = ["study", str(tmp_path / "a.toml"), "--output", str(tmp_path / "a.nc")]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    np.testing.assert_allclose(load_study(tmp_path / "a.nc").rmse[0], results.bound, rtol=0.4)


def test_an_edit_that_changes_few_trials_is_noticed(tmp_path, caplog):
    def clipped_at(most):
        return {"mine": lambda *trial: np.clip(lag_one(*trial), 0, most)}

    scenario, output = BASE.replace({"snr": 0, "bound.model": "none"}), tmp_path / "a.nc"
    answers = [lag_one(y, None, 1) for y in np.asarray(draw_trials(scenario).snapshots)]
    most = max(answers[:4])
    assert most < max(answers)
    first = run_study(scenario, output, estimators=clipped_at(180))
    assert not caplog.text
    run_study(scenario, output, estimators=clipped_at(180))
    assert "Read the finished study" in caplog.text
    with pytest.raises(InputError, match="an estimator was edited"):
        run_study(scenario, output, estimators=clipped_at(most))
    edited = run_study(scenario, output, estimators=clipped_at(most), overwrite=True)
    assert edited.bias.sel(estimator="mine") < first.bias.sel(estimator="mine")
    xr.testing.assert_equal(load_study(output), edited)
