"""What a training step does for a GPU's sake, shown on the CPU and on torch's `meta` device."""

import sys
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

import raypipe
from raypipe.models.tensors import QuantileModel
from raypipe.storage.run_folder import RunFolder
from raypipe.training.checkpoints import checkpoint_files, newest_checkpoint
from raypipe.training.driver.in_process import _InProcessHost
from raypipe.training.worker import averaging, outcome, torch_loop
from raypipe.training.worker.callback import StepCallback
from raypipe.training.worker.module import TrainingModule
from raypipe.training.worker.trainer import RunTrainer
from raypipe.training.worker.transfer import DeviceTransfer
from tests.helpers import assert_same_arrays, job_for, weights_of
from tests.training.ten_steps import BATCH, FRAME, read

pytestmark = pytest.mark.filterwarnings("ignore")


def job(folder, name="test", validation=None, **train):
    return job_for(
        FRAME,
        folder,
        name=name,
        model={"dropout": 0},
        train={"batch_size": BATCH, "max_steps": 6, "learning_rate": 0.01} | train,
        validation={"length": 5, "every": 4, "keep": "last"} | (validation or {}),
        scale={"workers": 0, "cpus_per_worker": 1, "use_gpu": False},
    )


def losses(run):
    return read(run, "metrics.csv")[["step", "train_loss", "val_loss", "learning_rate"]]


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    return raypipe.train(job(tmp_path_factory.mktemp("on-cpu")))


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """The worker builds its module for a GPU, and reads outcomes late."""
    build = torch_loop._build_module

    def build_for_gpu(config, *others):
        return build(replace(config, sizing=replace(config.sizing, use_gpu=True)), *others)

    monkeypatch.setattr(torch_loop, "_build_module", build_for_gpu)
    monkeypatch.setattr(TrainingModule, "runs_ahead", True)


def with_trainer_arguments(monkeypatch, **arguments):
    monkeypatch.setattr("raypipe.training.worker.trainer.RunTrainer", lambda **given: RunTrainer(**given | arguments))


def test_a_gpus_steps_are_those_of_the_cpu_though_cudnn_moves_the_lstms_weights(
    on_cpu, tmp_path, as_on_a_gpu, monkeypatch
):
    def move_weights(lstm):
        for weight in lstm.parameters():
            weight.data = weight.data.clone()

    monkeypatch.setattr(torch.nn.LSTM, "flatten_parameters", move_weights)
    raypipe.train(job(tmp_path, max_steps=4, accumulate_grad_batches=2))
    run = raypipe.train(job(tmp_path))
    pd.testing.assert_frame_equal(losses(run), losses(on_cpu), rtol=1e-4)
    name = "tft.lstm_encoder.weight_hh_l0"
    np.testing.assert_allclose(weights_of(run.path)[name], weights_of(on_cpu.path)[name], atol=1e-3)


@pytest.mark.parametrize("pieces", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_prefetch_hits_under_ddp(tmp_path, monkeypatch, pieces):
    class AsOnAGpu(DDPStrategy):
        def _setup_model(self, model):
            wrapped = DistributedDataParallel(model)
            wrapped.device_ids = [0]  # which DDP refuses for a CPU. With them, it rebuilds its inputs
            return wrapped

    with_trainer_arguments(monkeypatch, strategy=AsOnAGpu(cluster_environment=LightningEnvironment()), plugins=[])
    monkeypatch.setattr(AsOnAGpu, "_configure_launcher", lambda _: None)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if torch.backends.mps.is_built() else "lo")
    copies, is_rebuilt = [], []
    start_copy, training_step = DeviceTransfer._start_copy, TrainingModule.training_step

    def watched_step(module, batch):
        is_rebuilt.append(batch is not module.trainer.train_dataloader._batch)
        return training_step(module, batch)

    monkeypatch.setattr(DeviceTransfer, "_start_copy", lambda *args: copies.append(args[1]) or start_copy(*args))
    monkeypatch.setattr(TrainingModule, "training_step", watched_step)
    dist.init_process_group("gloo", store=dist.FileStore(str(tmp_path / "store"), 1), rank=0, world_size=1)
    try:
        raypipe.train(job(tmp_path, validation={"length": 0, "every": None}, accumulate_grad_batches=pieces))
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
    assert is_rebuilt == [True] * 6
    assert len(copies) == 6 * pieces  # a prefetch that misses is a second copy


class NoCopyFromTheHost(TorchFunctionMode):
    """On a GPU, each of these waits for all queued work. The `meta` device itself refuses any copy to the host."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **kwargs or {}), function.__name__
        if isinstance(result, torch.Tensor) and result.is_meta:
            assert name not in ("tensor", "as_tensor", "new_tensor"), name
            assert not (name == "to" and args[0].is_cpu), name
        return result


class Enough(Exception):
    pass


def test_whole_steps_run_on_the_meta_device_where_no_value_can_be_read(tmp_path, monkeypatch):
    class MetaAccelerator(CPUAccelerator):
        def setup_device(self, device):
            pass

    def build_on_meta(config, *others):
        with mock.patch("raypipe.models.tft.network.Network.set_first_weights", lambda network: network.to("meta")):
            return build(replace(config, sizing=replace(config.sizing, use_gpu=True)), *others)

    class LateCopy:
        """Takes the place of the one copy that a step starts, and notes when the host waits for it."""

        def __init__(self, values):
            assert values.is_meta
            self.step = sum(event.startswith("queue") for event in events) + 1
            events.append(f"queue {self.step}")

        def wait(self):
            events.append(f"read {self.step}")
            if self.step == 2:
                raise Enough
            return [1.0, 1.0] + [0.0] * 5

    def copy_batch(transfer, arrays):
        return {name: torch.empty_like(torch.tensor(values), device="meta") for name, values in arrays.items()}

    def watch_the_steps(*arguments):
        start_training(*arguments)
        watching.enter_context(NoCopyFromTheHost())

    build, start_training, watching, events = torch_loop._build_module, StepCallback.on_train_start, ExitStack(), []
    strategy = SingleDeviceStrategy("meta", accelerator=MetaAccelerator())
    with_trainer_arguments(monkeypatch, strategy=strategy, accelerator="auto")
    monkeypatch.setattr(strategy, "teardown", lambda: None)
    monkeypatch.setattr(strategy, "reduce", lambda *_, **__: 1)  # Lightning's check, before the steps, that data exists
    monkeypatch.setattr(torch_loop, "_build_module", build_on_meta)
    monkeypatch.setattr(StepCallback, "on_train_start", watch_the_steps)
    monkeypatch.setattr(outcome, "HostCopy", LateCopy)
    monkeypatch.setattr(DeviceTransfer, "_start_copy", copy_batch)
    monkeypatch.setattr(averaging, "_FIRST_STEP", 1)
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda _: None)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which refuses this device
    with pytest.raises(Enough), watching:
        raypipe.train(job(tmp_path, validation={"keep": "best"}, accumulate_grad_batches=2))
    assert events == ["queue 1", "queue 2", "read 1", "queue 3", "read 2"]


@pytest.mark.slow
def test_reading_late_changes_no_figure_weight_or_checkpoint(on_cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingModule, "runs_ahead", True)
    late = job(tmp_path, checkpoint_every=3)
    run = raypipe.train(late)
    pd.testing.assert_frame_equal(losses(run), losses(on_cpu), check_exact=True)
    assert_same_arrays(weights_of(run.path), weights_of(on_cpu.path))
    assert saved_steps(late) == [3, 6]


def saved_steps(job):
    return [int(file.name[5:15]) for file in checkpoint_files(RunFolder.of(job).checkpoints)]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({1: "checkpoint", 2: "checkpoint"}, [2, 6]),  # a clock asks until the checkpoint is written
        ({1: "checkpoint", 2: "stop"}, [2]),
        ({4: "stop"}, [4]),  # its outcome is read at once, for the validation
    ],
)
def test_what_another_rank_asks_for_is_done_at_most_a_step_later(tmp_path, as_on_a_gpu, monkeypatch, asked, expected):
    """This rank asks for nothing, so it can act only on what all ranks see."""
    steps, step_outcome = iter(range(1, 7)), outcome.StepOutcome.__init__

    def add_other_rank(sums, async_op):
        request = asked.get(next(steps))
        sums[2:4] += torch.tensor([request == "checkpoint", request == "stop"])

    monkeypatch.setattr(outcome.StepOutcome, "__init__", lambda *args: step_outcome(*args[:3], ranks=2))
    monkeypatch.setattr(dist, "all_reduce", add_other_rank)
    late = job(tmp_path)
    with pytest.raises(KeyboardInterrupt) if "stop" in asked.values() else nullcontext():
        raypipe.train(late)
    assert saved_steps(late) == expected
    assert losses(raypipe.Run(RunFolder.of(late).root.path)).step.tolist() == list(range(1, expected[-1] + 1))


def test_a_rank_that_is_asked_to_stop_tells_the_others(tmp_path, as_on_a_gpu, monkeypatch):
    monkeypatch.setattr(_InProcessHost, "is_asked_to_stop", True)
    with pytest.raises(KeyboardInterrupt):
        raypipe.train(late := job(tmp_path))
    assert saved_steps(late) == [2]


@pytest.mark.parametrize("bad_step", [4, 6])
def test_a_loss_that_is_not_finite_is_caught_before_the_next_checkpoint(tmp_path, as_on_a_gpu, monkeypatch, bad_step):
    """The gradients stay finite, so only the loss can tell."""
    steps, start_outcome = iter(range(1, 7)), outcome.StepOutcome.__init__

    def spoil(self, totals, *others):
        start_outcome(self, totals + torch.tensor([np.inf if next(steps) == bad_step else 0, 0]), *others)

    monkeypatch.setattr(outcome.StepOutcome, "__init__", spoil)
    with pytest.raises(raypipe.RaypipeError, match="The training loss is inf: training has diverged"):
        raypipe.train(late := job(tmp_path, checkpoint_every=3))
    assert saved_steps(late) == [3]


@pytest.mark.slow
def test_with_loss_scaling_the_fused_optimizer_gets_unscaled_and_clipped_gradients(tmp_path, as_on_a_gpu, monkeypatch):
    """Autocast is left out, so that scaling alone could make a difference."""
    norms, adam = [], torch._fused_adam_

    def watched(parameters, gradients, *others, grad_scale, **options):
        norms.append(float(gradients[0].norm() / (grad_scale or 1)))
        adam(parameters, gradients, *others, grad_scale=grad_scale, **options)

    monkeypatch.setattr(torch, "_fused_adam_", watched)
    settings = {"max_steps": 3, "accumulate_grad_batches": 2, "gradient_clip_val": 100}
    raypipe.train(job(tmp_path, "plain", **settings))
    precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    monkeypatch.setattr(precision, "autocast_context_manager", nullcontext)
    with_trainer_arguments(monkeypatch, plugins=[precision, LightningEnvironment()], precision=None)
    monkeypatch.setattr(torch.amp.GradScaler, "_maybe_opt_step", lambda *_: pytest.fail("It asks the device."))
    raypipe.train(scaled := job(tmp_path, "scaled", precision="16-mixed", **settings))
    assert len(norms) == 6 and norms[3:] == pytest.approx(norms[:3], rel=1e-4)
    assert newest_checkpoint(RunFolder.of(scaled).checkpoints, pytest.fail).state.precision["scale"] == 2**16


@pytest.mark.slow
def test_compiling_breaks_the_graph_only_at_the_lstm_and_a_run_resumes_with_it(on_cpu, tmp_path, monkeypatch):
    from torch._dynamo.utils import counters

    graphs, compile_function = [], torch.compile

    def backend(graph, _):
        graphs.append(" ".join(str(node.target) for node in graph.graph.nodes))
        return graph

    monkeypatch.setattr(torch, "compile", lambda *args, **options: compile_function(*args, backend=backend, **options))
    first = job(tmp_path, max_steps=4)
    raypipe.train(first)
    assert not graphs
    counters.clear()
    run = raypipe.train(first.model_copy(update={"train": job(tmp_path, compile=True).train}))
    pd.testing.assert_frame_equal(losses(run), losses(on_cpu), rtol=1e-4)
    assert run.summary["workers_by_start"] == [1, 1] and len(list(tmp_path.glob("runs/**/manifest.json"))) == 1

    assert counters["graph_break"] and all("run_lstms" in reason for reason in counters["graph_break"])
    assert not counters["unimplemented"]
    from_inputs_to_loss = ("take", "softmax", "scaled_dot_product_attention", "autograd_function_apply")
    for operation in from_inputs_to_loss:
        assert sum(operation in graph for graph in graphs) == 1, operation  # and the second step compiled nothing
    assert not torch._dynamo.eval_frame._debug_get_cache_entry_list(QuantileModel.totals.__code__)
