"""`train.callbacks`."""

import lightning
import pytest

import raypipe
from tests.helpers import assert_same_arrays, weights_of
from tests.tracking.own_code import Counter, Terminate, entry, job_in, metrics_of


def test_a_callback_hears_of_real_epochs_and_keeps_its_state_through_a_sigterm(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Counter, "heard", [])
    callbacks = [Counter, entry(Terminate, step=5), "lightning.pytorch.callbacks.LearningRateMonitor"]
    job = job_in(tmp_path, 8, {"callbacks": callbacks, "schedule": "linear"})
    with pytest.raises(KeyboardInterrupt, match="Step 5 is saved"):
        raypipe.train(job)
    assert "Got SIGTERM" in caplog.text and "Ctrl-C" not in caplog.text
    run = raypipe.train(job)
    first, second = ([("epoch_start", n), ("validated", step), ("epoch_end", n)] for n, step in enumerate((5, 8)))
    assert Counter.heard == first + second
    steps = metrics_of(run).dropna(subset="train_loss")
    assert steps.counted.tolist() == list(range(1, 9))
    assert steps["lr-Adam"].tolist() == pytest.approx(steps.learning_rate.tolist())
    plain = raypipe.train(job_in(tmp_path / "plain", 8, {"schedule": "linear"}))
    assert_same_arrays(weights_of(run), weights_of(plain))


def test_early_stopping_counts_across_resumes_until_its_arguments_change(tmp_path):
    def train(steps, patience):
        callback = entry("EarlyStopping", monitor="val_loss", min_delta=100, patience=patience)
        summary = raypipe.train(job_in(tmp_path, steps, {"callbacks": callback}, validation={"every": 2})).summary
        return summary["steps"], summary["stopped_early"]

    # The validations follow steps 2, 4, 5 (the end of the epoch), 6 and 8.
    assert [train(4, 2), train(50, 2), train(60, 2), train(60, 1)] == [(4, False), (5, True), (5, True), (8, True)]


def test_without_validation_early_stopping_looks_after_each_epoch(tmp_path):
    callback = entry("pytorch_lightning.callbacks.EarlyStopping", monitor="train_loss", min_delta=100, patience=1)
    job = job_in(tmp_path, 50, {"callbacks": callback}, validation={"length": 0})
    assert raypipe.train(job).summary["steps"] == 10


def test_a_stop_before_the_first_step_gives_a_model_after_one(tmp_path):
    class Impatient(lightning.Callback):
        def on_fit_start(self, trainer, module):
            trainer.should_stop = True

    assert raypipe.train(job_in(tmp_path, train={"callbacks": Impatient})).summary["best_step"] == 1


def test_what_a_callback_logs_only_before_the_optimizer_step_is_recorded(tmp_path):
    class LogsLate(lightning.Callback):
        def on_before_optimizer_step(self, trainer, module, optimizer):
            module.log("late", trainer.global_step)

    assert metrics_of(raypipe.train(job_in(tmp_path, 3, {"callbacks": LogsLate}))).late.tolist() == [0, 1, 2]


class KeepsAnObject(lightning.Callback):
    def state_dict(self):
        return {"self": self}


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        ("EarlyStoping", "Did you mean 'EarlyStopping'"),
        ("EarlyStopping", "missing a required argument: 'monitor'"),
        (entry("EarlyStopping", monitor="val_loss", mode="up"), "cannot make a EarlyStopping: `mode`"),
        (entry("EarlyStopping", monitor="loss"), "`loss` which is not available.*`val_loss`"),
        ("ModelCheckpoint", "Use train.checkpoint_every"),
        ("EMAWeightAveraging", "Use train.average_weights"),
        ("pathlib.Path", "no Lightning Callback"),
        ("nowhere.Thing", "Cannot load nowhere:Thing"),
        ({"class_path": "Timer", "duration": "00:01:00:00"}, "Write it as"),
        (Counter(), "Give its class and arguments"),
        (KeepsAnObject, "cannot hold the state_dict"),
    ],
)
def test_a_callback_that_cannot_work_is_refused(tmp_path, callback, message):
    with pytest.raises(raypipe.InputError, match=message):
        raypipe.train(job_in(tmp_path, 1, {"callbacks": [callback]}))


def test_xgboost_takes_no_callbacks(tmp_path):
    with pytest.raises(raypipe.InputError, match="does not apply to xgboost"):
        raypipe.train(job_in(tmp_path, train={"callbacks": "Timer"}, model={"kind": "xgboost"}))
