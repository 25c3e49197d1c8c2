"""`track.loggers`, and how any tracker is fed."""

import threading
from pathlib import Path

import pandas as pd
import pytest
from lightning.pytorch.loggers import Logger

import raypipe
from raypipe.tracking import sender
from raypipe.tracking.metrics_feed import MetricsFeed
from tests.tracking.own_code import NewModule, entry, job_in, metrics_of


class Remote(Logger):
    """Calls `on_call` before it accepts anything."""

    name, version, on_call, heard = "remote", 0, None, []

    def __init__(self, api_key=None, url=None):
        super().__init__()
        self.heard.append(api_key)

    def log_hyperparams(self, params):
        self.heard.append(params)

    def log_metrics(self, metrics, step):
        Remote.on_call(step)
        self.heard.append(step)

    def finalize(self, status):
        self.heard.append(status)


@pytest.fixture(autouse=True)
def fresh_remote(monkeypatch):
    monkeypatch.setattr(Remote, "heard", [])
    monkeypatch.setattr(Remote, "on_call", lambda step: None)


def test_a_stock_logger_gets_each_commands_steps(tmp_path):
    for steps in (4, 6, 6):
        run = raypipe.train(job_in(tmp_path, steps, model={"kind": NewModule}, track={"loggers": "CSVLogger"}))
    first, second = sorted(Path(run, "loggers/lightning_logs").iterdir())
    logged = pd.concat([pd.read_csv(folder / "metrics.csv") for folder in (first, second)], ignore_index=True)
    columns = ["step", "train_loss", "val_loss", "rows"]
    pd.testing.assert_frame_equal(logged[columns], metrics_of(run)[columns])
    assert "train.max_steps: 6" in (second / "hparams.yaml").read_text()


def test_credentials_reach_the_logger_and_nothing_else(tmp_path, caplog):
    logger = entry(Remote, api_key="hush-1", url="https://hush-2@127.0.0.1/x?sig=hush-3")
    job = job_in(tmp_path, 2, track={"loggers": logger})
    run = raypipe.train(job)
    key, settings, *rest = Remote.heard
    assert (key, rest) == ("hush-1", [1, 2, "success"]) and settings["train.batch_size"] == 67
    assert "hush" not in f"{settings}{job}{caplog.text}"
    assert not [file for file in Path(run).rglob("*") if file.is_file() and b"hush" in file.read_bytes()]


def test_a_logger_that_fails_for_a_while_warns_once_and_misses_nothing(tmp_path, monkeypatch, caplog):
    failures, has_recovered = [], threading.Event()

    def fail_three_times(step):
        if step == 2 and len(failures) < 3:
            failures.append(step)
            raise ValueError("not now")
        if step == 2:
            has_recovered.set()

    def finish_after_recovery(self, summary, finish=sender.Sender.finish):
        assert has_recovered.wait(60)
        finish(self, summary)

    monkeypatch.setattr(sender, "_SEND_EVERY_S", 0.01)
    monkeypatch.setattr(sender.Sender, "finish", finish_after_recovery)
    monkeypatch.setattr(Remote, "on_call", fail_three_times)
    raypipe.train(job_in(tmp_path, 4, track={"loggers": Remote}))
    assert Remote.heard[2:] == [1, 2, 3, 4, "success"] and caplog.text.count("not now") == 1


def test_training_ends_while_a_logger_hangs(tmp_path, monkeypatch, caplog):
    released = threading.Event()
    monkeypatch.setattr(Remote, "on_call", lambda step: released.wait(120))
    try:
        run = raypipe.train(job_in(tmp_path, track={"loggers": Remote, "timeout": "0.3s"}))
        assert run.summary["status"] == "finished" and 1 not in Remote.heard
        assert "has not answered for 0.3 s" in caplog.text
    finally:
        released.set()


def test_a_wrong_logger_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(raypipe.InputError, match="unexpected keyword argument 'folder'"):
        raypipe.train(job_in(tmp_path, track={"loggers": entry("CSVLogger", folder="x")}))
    assert not (tmp_path / "runs").exists()


def test_the_feed_gives_each_step_once_whatever_happens_to_the_file(tmp_path):
    file = tmp_path / "metrics.csv"
    feed = MetricsFeed(file, step=1)

    def read(*lines):
        file.write_text("\n".join(lines))
        return [(row.step, row.values) for row in feed.read()]

    assert feed.read() == []
    header, wider = "time,step,train_loss,val_loss", "time,step,train_loss,val_loss,'=x"
    assert read(header, "1,1,9,", "2,2,8,", "3,3,7") == [(2, {"train_loss": 8})]
    assert read(header, "1,1,9,", "") == []  # a restart has cut step 2 off
    assert read(header, "1,1,9,", "4,2,8,", "5,3,7,", "") == [(3, {"train_loss": 7})]
    assert read(wider, "1,1,9,,", "4,2,8,,", "5,3,7,,", "6,3,,5,4", "") == [(3, {"val_loss": 5, "=x": 4})]
    assert feed.read() == []
    assert read(wider, *(f"{step},{step},1,," for step in range(1, 1200)), "")[-1][0] == 500
    assert [len(feed.read()) for _ in range(3)] == [500, 199, 0]
