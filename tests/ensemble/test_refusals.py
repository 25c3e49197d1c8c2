import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import raypipe
from raypipe import InputError, Job
from tests.ensemble.runs import fit_of, member, settings_on
from tests.helpers import write_files
from tests.results.runs import files_of, untrained, walks

WINDOW = {"max_encoder_length": 4, "max_prediction_length": 3}


@pytest.fixture
def first(tmp_path):
    return member(tmp_path, "a", walks().assign(z=1.0), data={"time_varying_known_reals": ["z"]})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": {"target": "z"}}, "data.target is y in a, and z in b"),
        ({"data": {"gaps": "zero"}}, "data.gaps is mask in a, and zero in b"),
        ({"data": {"end": "2024-02-01"}}, "the end of the data is 2024-02-09 in a, and 2024-02-01 in b"),
        ({"data": {"static_reals": ["z"]}}, "the role of 'z' is time_varying_reals in a, and static_reals in b"),
        ({"window": WINDOW | {"max_prediction_length": 2}}, "max_prediction_length is 3 in a, and 2 in b"),
        ({"validation": {"length": 0}}, "b has validation.length: 0, so it has trained on the period"),
        ({"validation": {"align": "series"}}, "validation.align is calendar in a, and series in b"),
    ],
)
def test_members_that_do_not_fit_together(first, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        raypipe.ensemble(first, member(tmp_path, "b", **settings), name="both")
    assert not (tmp_path / "runs/both").exists()


def test_files_that_changed_between_the_runs(first, tmp_path):
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(InputError, match="a and b were trained on different series"):
        raypipe.ensemble(first, member(tmp_path, "b", walks(13)), name="both")


def test_other_files_are_refused_but_not_another_name_for_the_same(first, tmp_path):
    other = member(tmp_path, "b", data={"path": str(write_files(walks(), tmp_path / "other"))})
    with pytest.raises(InputError, match=r"data\.path is .*data in a, and .*other in b"):
        raypipe.ensemble(first, other, name="both")
    same = member(tmp_path, "c", data={"path": str(tmp_path / "data/*.parquet")})
    assert fit_of(raypipe.ensemble(first, same, name="both"))["points"] == 12 * 9


def test_members_that_each_join_a_table_of_their_own(tmp_path):
    runs = []
    for name in "ab":
        walks().rename(columns={"y": name}).to_parquet(tmp_path / f"{name}.parquet")
        data = {"join": str(tmp_path / f"{name}.parquet"), "time_varying_known_reals": [name]}
        runs.append(member(tmp_path, name, data=data))
    with pytest.raises(InputError, match=r"b has an entry in data\.join that a lacks"):
        raypipe.ensemble(runs, name="both")


def test_a_table(first, tmp_path):
    data = {"path": str(tmp_path / "data"), "layout": "table", "target": "y", "features": ["z"]}
    table = untrained(Job(name="table", storage=tmp_path / "runs", data=data))
    with pytest.raises(InputError, match="table is a run on a table, and ensembles are only for series"):
        raypipe.ensemble(first, table, name="both")


def test_a_name_in_use_or_a_single_run(first, tmp_path):
    second = member(tmp_path, "b")
    both = raypipe.ensemble(first, second, name="both")
    before = files_of(tmp_path / "runs")
    for name, message in [("a", "There is a run in"), ("both", "There is a run in"), ("a/refit", "without a slash")]:
        with pytest.raises(InputError, match=message):
            raypipe.ensemble(first, second, name=name)
    with pytest.raises(InputError, match="at least two different runs"):
        raypipe.ensemble(first, first, name="one")
    assert files_of(tmp_path / "runs") == before
    (Path(both) / "model/model.json").unlink()  # as after a kill
    assert raypipe.ensemble(first, second, name="both").predict(origin="2024-02-07").series == 12


def test_what_a_members_parent_has_trained_on_is_left_out(tmp_path):
    def retrained(name, held_out_by_parent):
        parent = member(tmp_path, f"{name}-parent", validation={"length": held_out_by_parent})
        return raypipe.train(settings_on(tmp_path, name, train={"max_steps": 1, "init_from": parent.path}))

    fresh = member(tmp_path, "fresh")
    assert fit_of(raypipe.ensemble(fresh, retrained("partly", 3), name="some"))["points"] == 12 * 3
    with pytest.raises(InputError, match="no outcome that all members forecast and none has trained on"):
        raypipe.ensemble(fresh, retrained("wholly", 0), name="none")


def test_files_that_lost_the_validation_period(tmp_path):
    runs = [member(tmp_path, name) for name in "ab"]
    shutil.rmtree(tmp_path / "data")
    write_files(walks(steps=31), tmp_path / "data")
    with pytest.raises(InputError, match=r"If data\.path has changed, restore it"):
        raypipe.ensemble(runs, name="both")


def test_an_ensemble_of_a_later_release(tmp_path):
    ensemble = raypipe.ensemble([member(tmp_path, name) for name in "ab"], name="both")
    file = Path(ensemble) / "model/weights.safetensors"
    safetensors.numpy.save_file(safetensors.numpy.load(file.read_bytes()) | {"format_version": np.array([2])}, file)
    with pytest.raises(InputError, match="The ensemble has format version 2"):
        ensemble.predict()
