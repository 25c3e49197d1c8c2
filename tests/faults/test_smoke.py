"""The run on a real cluster that `make test` has. `make test-all` has the other faults."""

from pathlib import Path

import pandas as pd

import raypipe
from tests.faults.rig import batches_of
from tests.helpers import sales_frame
from tests.processes import wait_for


def test_a_submitted_job_on_two_workers_outlives_a_kill_with_the_batches_of_an_undisturbed_run(rig):
    rig.write_job(sales_frame((60,) * 8), scale={"workers": 2})
    rig.up(1, cpus=2)
    rig.ray_job("submit", "--no-wait", "--submission-id", "one", "--", "raypipe", "train", "job.yaml")
    rig.wait_for_steps(workers=2)
    rig.survive(lambda: rig.kill_rank(1), workers=2)
    rig.ray_job("stop", "one")
    wait_for(lambda: rig.summary["activity"] is None, "the job to end", 30)
    assert (rig.summary["status"], rig.summary["workers_by_start"]) == ("interrupted", [2, 2])
    assert "RestartRequested" not in (rig.run / "ray.log").read_text()  # no workers were started after the stop
    assert pd.read_csv(rig.run / "metrics.csv").query("start == 2").step.min() > 1  # it resumed from a checkpoint
    assert set(pd.read_parquet(rig.run / "audit")["rank"]) == {0, 1}

    overrides = [f"train.max_steps={rig.summary['steps']}", "name=calm", "scale.workers=0"]
    calm = raypipe.train(raypipe.Job.load(rig.folder / "job.yaml", overrides))
    pd.testing.assert_frame_equal(batches_of(rig.run), batches_of(Path(calm)))
