"""Where a command's stages run."""

import signal
import sys
import threading
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

import raypipe
from raypipe.cli.terminal import Terminal
from raypipe.commands.context import CommandContext, Workload, open_context
from raypipe.commands.prepare import check_source
from raypipe.console import Console
from raypipe.dataset import gather
from raypipe.dataset.cache import Cache
from raypipe.forecast.series_task import SeriesForecaster
from raypipe.process import Terminated
from raypipe.sources.columns import column_roles
from raypipe.storage.location import Location
from tests.helpers import Prepared, job_for, sales_frame


@pytest.fixture
def runs_here(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    job, folder = job_for(sales_frame(), tmp_path), Location.of(tmp_path / "out")
    values = len(sales_frame()) * len(column_roles(job.data))

    def decide(address=None, room_to_spare=0):
        workload = Workload(job, check_source(job), folder, "storage", values + room_to_spare)
        with open_context(workload, address, Console(), folder) as context:
            return context.stages_run_here

    return decide


def test_only_small_data_stays_in_this_process(runs_here):
    assert runs_here() and not runs_here(room_to_spare=-1)


def test_a_cluster_that_is_given_or_initialised_is_always_used(runs_here, monkeypatch):
    assert not runs_here("local") and not runs_here("127.0.0.1:6379")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "ray", SimpleNamespace(is_initialized=lambda: True))
        assert not runs_here()
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    assert not runs_here()


def test_sigterm_cleans_up_after_a_stage_in_this_process(tmp_path, monkeypatch):
    job, before = job_for(sales_frame(), tmp_path), signal.getsignal(signal.SIGTERM)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(Cache, "finish", lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Terminated):
        raypipe.prepare(job)
    assert [file.name for file in (tmp_path / "runs").rglob("[!.]*") if file.is_file()] == []
    assert signal.getsignal(signal.SIGTERM) is before


@pytest.mark.parametrize("workers", [0, 1])
def test_the_command_line_leaves_a_debugger_its_prompt_when_training_in_the_process(tmp_path, capfd, workers):
    job, folder = job_for(sales_frame(), tmp_path, scale={"workers": workers}), Location.of(tmp_path / "out")
    with open_context(Workload(job, check_source(job), folder, "storage"), None, Terminal(sys.stderr), folder):
        print("(Pdb)")
    assert ("(Pdb)" in capfd.readouterr().out) == (workers == 0)


@pytest.fixture
def many_tasks(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(gather, "VALUES_PER_TASK", 2000)
    return sales_frame([40, 33, 27] * 8)


def test_threads_prepare_the_same_data(many_tasks, tmp_path, monkeypatch):
    alone = Prepared(job_for(many_tasks, tmp_path / "alone")).manifest
    monkeypatch.setattr(CommandContext, "threads", 3)
    raypipe.prepare(job := job_for(many_tasks, tmp_path / "together"))
    together = Cache.of(job, check_source(job)).manifest()
    assert (together.fingerprint, together.report) == (alone.fingerprint, alone.report)


@pytest.mark.parametrize("forward", ["tuned", "stock"])
def test_only_the_tuned_tft_forecasts_on_threads_and_gives_the_same(many_tasks, tmp_path, monkeypatch, forward):
    job = job_for(many_tasks, tmp_path, model={"forward": forward}, scale={"use_gpu": False})
    run, torch_threads = raypipe.Run(Prepared(job).save_untrained_model().root.uri), torch.get_num_threads()
    threads, predict, forecasts = set(), SeriesForecaster.predict, []
    monkeypatch.setattr(
        SeriesForecaster, "predict", lambda *given: threads.add(threading.current_thread()) or predict(*given)
    )
    for count in (1, 3):
        monkeypatch.setattr(CommandContext, "threads", count)
        forecasts.append(run.predict(origin="2024-02-05", verbose=False).to_pandas())
    pd.testing.assert_frame_equal(*forecasts)
    assert (threads != {threading.current_thread()}) == (forward == "tuned")
    assert torch.get_num_threads() == torch_threads
