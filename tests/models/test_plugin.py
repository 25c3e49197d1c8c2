"""A kind that another package adds by entry point."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import raypipe
from raypipe.job import kinds
from raypipe.job.kinds import built_in_kinds
from tests.helpers import assert_same_arrays, job_settings, sales_frame, weights_of, write_files

TOY = Path(__file__).with_name("toy_kind.py")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a package as pip does, in a folder that this process and Ray's workers import from."""
    site = tmp_path / "site-packages"
    site.mkdir()
    shutil.copy(TOY, site / "linear_kind.py")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    def package(name, entry_point):
        (site / f"{name}-1.0.dist-info").mkdir()
        (site / f"{name}-1.0.dist-info/METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (site / f"{name}-1.0.dist-info/entry_points.txt").write_text(f"[raypipe.kinds]\n{entry_point}\n")

    yield package
    kinds._load_installed_kind.cache_clear()


def linear_job(folder, **sections):
    return job_settings(folder, folder / "data", **sections) | {"model": {"kind": "linear", "bias": False}}


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_it_trains_resumes_and_forecasts(install, tmp_path, workers):
    install("toy", "linear = linear_kind:Linear")
    write_files(sales_frame(), tmp_path / "data")
    for name, steps in (("calm", 12), ("resumed", 5), ("resumed", 12)):
        sections = {"train": {"max_steps": steps}, "validation": {"keep": "last"}, "scale": {"workers": workers}}
        run = raypipe.train(linear_job(tmp_path, name=name, **sections))
    assert len(run.summary["workers_by_start"]) == 2 and list(weights_of(run)) == ["layer.weight"]
    assert_same_arrays(weights_of(run), weights_of(raypipe.Run(tmp_path / "runs/calm")))
    losses = pd.read_csv(Path(run, "metrics.csv")).val_loss.dropna()
    assert losses.iloc[-1] < losses.iloc[0]
    forecasts = run.predict(origin="2024-02-07").to_pandas()
    assert list(forecasts)[-4:] == ["prediction", "p10", "p50", "p90"] and len(forecasts) == 6 * 3
    assert (forecasts.p10 < forecasts.p90).all() and run.evaluate()["overall"]["points"] == 6 * 3


def test_its_name_and_keys_are_checked_like_any_others(install, tmp_path):
    install("toy", "linear = linear_kind:Linear")
    with pytest.raises(raypipe.InputError, match="Did you mean 'linear'"):
        raypipe.Job(**linear_job(tmp_path) | {"model": {"kind": "lineer"}})
    with pytest.raises(raypipe.InputError, match=r"model\.bais: unknown key\. Did you mean 'bias'"):
        raypipe.Job(**linear_job(tmp_path) | {"model": {"kind": "linear", "bais": True}})


@pytest.mark.parametrize(
    ("targets", "words"),
    [
        (["gone:Linear"], "cannot load the kind 'linear' from gone:Linear"),
        (["linear_kind:LinearNetwork"], "which is no ModelKind"),
        (["linear_kind:Linear", "other:Linear"], "both linear_kind:Linear and other:Linear"),
    ],
)
def test_a_broken_entry_point_is_explained_and_harms_no_other_kind(install, tmp_path, targets, words):
    for number, target in enumerate(targets):
        install(f"toy{number}", f"linear = {target}")
    with pytest.raises(raypipe.InputError, match=words):
        raypipe.Job(**linear_job(tmp_path))
    assert raypipe.Job(**job_settings(tmp_path, "data")).model.kind == "tft"


def test_the_built_in_kinds_are_those_that_a_job_may_name():
    assert built_in_kinds() == ["chronos", "deepar", "ensemble", "mlp", "nhits", "patch", "tft", "tide", "xgboost"]
