import os
from pathlib import Path

import numpy as np
import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.image import imread
from typer.testing import CliRunner

from jaxdoa import InputError, estimate
from jaxdoa.cli.papers import papers
from jaxdoa.core.execution.workers import map_in_workers
from jaxdoa.plots.examples import plot_convergence, plot_recovery, plot_spectra
from jaxdoa.plots.papers import FIGURES, plan_jobs
from jaxdoa.simulation import draw_trials, load_scenario, load_study, shipped_scenarios
from jaxdoa.simulation.examples import run_example, trace_convergence

HERE = Path()


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(papers)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


def only(name, label, **changes):
    scenario = load_scenario(name)
    return scenario.replace({"methods": {label: scenario.methods[label]}} | changes)


def test_every_scenario_of_a_paper_is_drawn_at_the_papers_count():
    jobs = plan_jobs(HERE)
    drawn = [name for job in jobs for name in job.pictures]
    assert sorted(drawn) == [name for name in shipped_scenarios() if name.startswith("paper")]
    assert {job.study.name: job.scenario.trials for job in jobs if job.study} == {
        "paper2-figure9.nc": 500
    } | {f"paper1-figure{number}.nc": 200 for number in range(3, 8)}


def test_figures_6_and_8_share_a_study_even_when_drawn_apart():
    (sixth,), (eighth,) = (plan_jobs(HERE, [f"paper1/figure{number}"]) for number in (6, 8))
    assert (sixth.study, sixth.scenario) == (eighth.study, eighth.scenario)
    assert sixth.pictures != eighth.pictures


@pytest.mark.parametrize("name", [x for x in FIGURES if "asbl" in load_scenario(x).methods])
def test_asbl_is_told_the_true_noise_and_has_the_prior_of_the_papers_method(name):
    scenario = load_scenario(name)
    level = np.mean(np.square(scenario.errors.amplitudes or 1) * scenario.noise.variance)
    assert scenario.methods["asbl"]["noise"] == pytest.approx(level, abs=0.005)
    assert scenario.methods["asbl"]["prior"] == scenario.methods["selfcal-grid"]["prior"]


choices = st.tuples(
    st.lists(st.sampled_from(["selfcal", "sbac", "music", "robust"]), unique=True),
    st.sampled_from([None, 3, 30, 200]),
)


@settings(derandomize=True, max_examples=6, deadline=None)
@given(choices, choices)
def test_two_scenarios_never_share_a_file(first, second):
    written = {}
    for job in plan_jobs(HERE, (), *first) + plan_jobs(HERE, (), *second):
        for path in job.pictures.values():
            assert written.setdefault(path, job.scenario) == job.scenario


def test_a_second_run_reads_the_study_back_in_a_worker(run):
    line = "--trials 2 --only paper2/figure9"
    run(line)
    study = Path("figures/paper2-figure9-2-trials.nc")
    written = study.stat().st_mtime_ns
    assert (load_study(study).rmse.sel(snr=20) < 0.1).all()
    assert len(study.with_suffix(".csv").read_text().splitlines()) == 1 + 3 * 7
    study.with_suffix(".png").unlink()
    run(f"{line} paper2/figure2 --workers 2")
    assert study.stat().st_mtime_ns == written
    for picture in (study.with_suffix(".png"), "figures/paper2-figure2.png"):
        assert imread(picture).std() > 0.05


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--only paper1/figure10", "Unknown figure 'paper1/figure10'. Did you mean"),
        ("--only paper1 --methods selfcal,robust", "'robust'"),
        ("--methods selfcall", "Did you mean 'selfcal'"),
        ("--trials 0", "trials"),
        ("--workers 0", "workers"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(run, line, message):
    with pytest.raises(InputError, match=message):
        run(line)
    assert not Path("figures").exists()


def test_a_workers_error_reaches_the_caller():
    with pytest.raises(FileNotFoundError):
        list(map_in_workers(os.stat, ["no such file"], 2))


def test_spectra_show_the_angles_found():
    figure = plot_spectra(only("paper1/figure2b", "selfcal"))
    np.testing.assert_allclose(np.sort(figure.axes[1].lines[0].get_xdata()), [110, 120], atol=2)


def test_waveforms_are_matched_to_their_sources():
    scenario = only("paper2/figure6", "robust", snr=60)
    assert (run_example(scenario, waveforms=True).waveform_errors("robust") < 0.02).all()
    assert [bar.get_height() < 2 for bar in plot_recovery(scenario).axes[2].patches] == [True] * 3


def test_convergence_follows_the_papers_equations():
    scenario = only("paper1/figure9", "selfcal-grid", trials=1)
    (path,), (snapshots, truth) = trace_convergence(scenario, "selfcal-grid"), draw_trials(scenario)
    call = scenario.method_call("selfcal-grid")
    found = estimate(snapshots[0], scenario.array.build(), **call, history=True)
    old, new = 1 / np.asarray(found.history.spectrum[8:10], float)
    assert len(path.angles) == found.steps
    assert path.precision_change[9] == pytest.approx(np.sqrt(sum((new - old) ** 2) / sum(old**2)))
    assert path.gain_error[-1] == pytest.approx(np.linalg.norm(found.gains - truth.gains[0]))
    assert path.gain_change[-1] < path.gain_change[1] / 100
    assert [len(axes.lines) for axes in plot_convergence(scenario).axes] == [1, 1, 1, 4]
