"""`self.log`, `batch_idx`, `self.trainer` and `self.device` in a user's module."""

from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import raypipe
from raypipe.models.saved import SavedModel
from raypipe.storage.run_folder import open_run
from raypipe.training.worker.module import TrainingModule
from tests.helpers import load_network
from tests.tables import market_frame
from tests.tracking.own_code import Counter, NewModule, OldModule, entry, job_in, metrics_of


@pytest.mark.parametrize(("module", "pieces", "runs_ahead"), [(NewModule, 1, False), (OldModule, 3, True)])
def test_what_a_module_logs_is_true_across_a_resume(tmp_path, monkeypatch, module, pieces, runs_ahead):
    monkeypatch.setattr(TrainingModule, "runs_ahead", runs_ahead)
    for steps in (7, 12):
        run = raypipe.train(job_in(tmp_path, steps, {"accumulate_grad_batches": pieces}, model={"kind": module}))
    metrics, frame = metrics_of(run), market_frame()
    assert metrics.step.tolist() == list(range(1, 13))
    assert metrics["index"].tolist() == pytest.approx([step % 5 for step in range(12)])
    assert metrics.at_step.tolist() == pytest.approx(range(12))
    assert metrics.at_epoch.tolist() == pytest.approx(metrics.epoch.tolist())
    assert metrics.rows[:5].tolist() == [67, 67, 67, 67, 2]
    assert metrics.logged_train_loss.notna().all() and (metrics.logged_train_loss != metrics.train_loss).all()

    late = metrics["'=late, odd/"]
    assert late.isna().tolist() == [True] * 2 + [False] * 10
    assert (late * metrics.rows)[5:10].sum() == pytest.approx(frame.y[frame.day < 9].sum())
    validated, held_out = metrics.dropna(subset="val_mean"), frame.y[frame.day == 9]
    assert validated.step.tolist() == [5, 7, 10, 12]
    assert validated.val_mean.tolist() == pytest.approx([held_out.mean()] * 4)
    assert validated.val_largest.tolist() == pytest.approx([held_out.max()] * 4)
    assert len(EventAccumulator(str(Path(run, "tensorboard"))).Reload().Scalars("rows")) == 12

    network = load_network(SavedModel.load(open_run(run).model))
    assert network.to("meta").module.device.type == "meta"


@pytest.mark.parametrize(("runs_ahead", "steps"), [(False, 3), (True, 4)])
def test_a_module_can_end_training_which_is_then_validated(tmp_path, monkeypatch, caplog, runs_ahead, steps):
    monkeypatch.setattr(TrainingModule, "runs_ahead", runs_ahead)
    job = job_in(tmp_path, model={"kind": OldModule, "stop_at": 2})
    summary = raypipe.train(job).summary
    assert (summary["steps"], summary["best_step"], summary["stopped_early"]) == (steps, steps, True)
    assert raypipe.train(job).summary == summary and "trainer.should_stop ended the run" in caplog.text


def test_a_value_that_is_no_number_warns_once_and_the_report_charts_the_rest(tmp_path, caplog):
    class Careless(NewModule):
        def training_step(self, batch, batch_idx):
            self.log("whole", batch["target"])
            self.log("<b>size</b>", len(batch["target"]))
            return (self(batch) - batch["scaled_target"]) ** 2

        def validation_step(self, batch):
            pass

    run = raypipe.train(job_in(tmp_path, 3, model={"kind": Careless}))
    assert caplog.text.count("self.log('whole') is not recorded") == 1
    assert metrics_of(run)["val_<b>size</b>"].dropna().tolist() == [30]
    page = Path(run.report()).read_text()
    assert "&lt;b&gt;size" in page and "<b>size" not in page


@pytest.mark.slow
def test_two_workers_log_and_stop_as_one_does(tmp_path):
    runs = []
    for workers in (0, 2):
        folder, model = tmp_path / str(workers), {"kind": OldModule, "stop_at": 7}
        callbacks = [Counter, entry("EarlyStopping", monitor="val_largest", patience=5), "LearningRateMonitor"]
        train = {"callbacks": callbacks, "batch_size": 269}  # the second batch has 1 row, so a worker gets none
        sections = {"model": model, "scale": {"workers": workers}, "track": {"loggers": "CSVLogger"}}
        runs.append(raypipe.train(job_in(folder, 20, train, **sections)))
    alone, together = (metrics_of(run).drop(columns=["time", "workers"]) for run in runs)
    assert together.counted.tolist() == list(range(1, 9)) and together.rows.tolist() == [269, 1] * 4
    pd.testing.assert_frame_equal(alone, together, rtol=1e-4)
    assert runs[1].summary["workers_by_start"] == [2]
    assert len(pd.read_csv(Path(runs[1], "loggers/lightning_logs/version_0/metrics.csv"))) == 8


@pytest.mark.slow
def test_a_module_that_ignores_batch_idx_is_not_compiled_again_for_each_step(tmp_path, monkeypatch):
    class Plain(NewModule):
        def training_step(self, batch, batch_idx):
            loss = (self(batch) - batch["scaled_target"]) ** 2
            self.log("mean", loss.mean())
            return loss * 1

    def note_graph(graph, inputs):
        compiled_at.append(steps[-1])
        return graph

    def note_step(self, batch):
        steps.append(self.trainer.global_step)
        return training_step(self, batch)

    compiled_at, steps, training_step = [], [], TrainingModule.training_step
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=note_graph))
    monkeypatch.setattr(TrainingModule, "training_step", note_step)
    run = raypipe.train(job_in(tmp_path, 4, {"compile": True}, model={"kind": Plain}, validation={"length": 0}))
    assert set(compiled_at) == {0} and metrics_of(run)["mean"].notna().all()
