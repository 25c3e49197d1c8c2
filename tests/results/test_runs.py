import json
import os
import shutil
from pathlib import Path

import pytest

import raypipe
from raypipe.storage.lease import hold_lease
from raypipe.storage.location import Location

RELEASED = Path(__file__).parents[1] / "released/7677553/runs/mlp-table"


def copy_run(storage, name, **summary):
    folder = shutil.copytree(RELEASED, storage / name)
    (folder / "summary.json").write_text(json.dumps(json.loads((RELEASED / "summary.json").read_text()) | summary))
    return folder


def test_every_run_is_listed_whatever_its_state(tmp_path):
    os.utime(copy_run(tmp_path, "good") / "summary.json", (4e9, 4e9))
    copy_run(tmp_path, "failed", status="failed", error="No memory.")
    copy_run(tmp_path, "killed", status="running")
    copy_run(tmp_path, "newer", format_version=99)
    (copy_run(tmp_path, "torn") / "summary.json").write_text('{"sta')
    (copy_run(tmp_path, "bad-job") / "job.yaml").write_text("- [")
    shutil.rmtree(copy_run(tmp_path, "no-model") / "model")
    for file in ("unstarted/ray.log", "search-tuning/ray.log", "_cache/job.yaml", "notes/a.txt", "file.txt"):
        (Location.of(tmp_path) / file).write(b"")
    with hold_lease(Location.of(copy_run(tmp_path, "live", status="running"))):
        runs = raypipe.runs(tmp_path).set_index("name")
    statuses = {"good": "finished", "failed": "failed", "killed": "killed", "live": "running", "unstarted": "unstarted"}
    assert runs.status.to_dict() == statuses | dict.fromkeys(["newer", "torn", "bad-job", "no-model"], "damaged")
    good = runs.iloc[0]
    assert (good.name, good.steps, good.kind, good.updated.year) == ("good", 3, "mlp", 2096)
    assert good.best_val_loss == raypipe.Run(good.path).summary["best_val_loss"]
    assert runs.problem["failed"] == "No memory." and "Upgrade raypipe" in runs.problem["newer"]


def test_an_empty_storage_has_no_runs_and_a_wrong_one_is_refused(tmp_path):
    assert raypipe.runs(tmp_path).empty
    with pytest.raises(raypipe.InputError, match="no such folder"):
        raypipe.runs(tmp_path / "typo")
    with pytest.raises(raypipe.InputError, match="is itself a run"):
        raypipe.runs(RELEASED)


def test_a_notebook_shows_a_runs_summary_as_text(tmp_path):
    folder = copy_run(tmp_path, "<i>", status="failed", error="<script>")
    html = raypipe.Run(folder)._repr_html_()
    assert "<i>" not in html and "<script>" not in html and "&lt;script&gt;" in html and "at step 3" in html
    (folder / "summary.json").write_text("")
    assert "damaged" in raypipe.Run(folder)._repr_html_()
