"""What a step's collectives cost beyond their work. Both remedies rest on private names of torch and Lightning."""

import os
import sys
from unittest import mock

import lightning
import psutil
import pytest
import torch.distributed as dist
from lightning.pytorch.demos import BoringModel

from raypipe.cluster.ray_torch import keep_gloo_from_preempting
from raypipe.training.worker.trainer import RunTrainer


@pytest.fixture
def group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", (tmp_path / "ranks").as_uri(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's scheduler and its name for loopback"),
    pytest.mark.usefixtures("group"),
]


def test_gloos_network_thread_alone_stops_preempting():
    def count_batch_threads():
        return sum(os.sched_getscheduler(thread.id) == os.SCHED_BATCH for thread in psutil.Process().threads())

    before = count_batch_threads()
    keep_gloo_from_preempting()
    assert count_batch_threads() == before + 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("trainer_class", "broadcasts"), [(lightning.Trainer, 2), (RunTrainer, 0)])
def test_ranks_do_not_ask_about_sigterm_before_each_step(trainer_class, broadcasts):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = trainer_class(accelerator="cpu", max_epochs=1, limit_train_batches=2, limit_val_batches=0, **quiet)
    with mock.patch.object(trainer_class, "world_size", 2), mock.patch.object(dist, "broadcast") as broadcast:
        trainer.fit(BoringModel())
    assert broadcast.call_count == broadcasts
