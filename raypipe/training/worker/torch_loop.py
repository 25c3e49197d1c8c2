"""A torch worker: a Lightning `Trainer` over this rank's stream of batches.

Its imports are late. That spares the driver, which also loads this module, and lets the stream start beside them.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import TYPE_CHECKING

from raypipe.cluster.sizing import Sizing
from raypipe.hashing import derive_seed
from raypipe.models.kind import kind_of
from raypipe.models.pretrained import PretrainedKind
from raypipe.process import keep_freed_memory, pause_gc
from raypipe.training.audit import Audit
from raypipe.training.checkpoints import Checkpoint
from raypipe.training.events import Ended
from raypipe.training.warm_start import load_parent_weights
from raypipe.training.worker.host import WorkerConfig, WorkerHost
from raypipe.training.worker.start import join_group

if TYPE_CHECKING:
    from raypipe.models.tensors import Model
    from raypipe.training.worker.callback import StepCallback
    from raypipe.training.worker.collectives import Collectives
    from raypipe.training.worker.module import TrainingModule


def train(config: WorkerConfig, host: WorkerHost) -> bool:
    """See `run_worker`."""
    with pause_gc():
        from raypipe.training.worker.collectives import Collectives

    keep_freed_memory()
    job, collectives = config.job, Collectives(host.ranks)
    start = join_group(config, host, collectives.broadcast, collectives.gather)
    progress = start.state.progress
    schedule = kind_of(job).schedule(config.manifest, host.rank, host.ranks, host.task_bytes)
    tasks = schedule.tasks(progress.step, validate_first=progress.owes_validation(schedule))
    audit = None
    if job.train.audit:
        id_key = schedule.cutter.id_key
        audit = Audit(config.folder, host.rank, job.data, id_key, config.cache, config.manifest, config.id_types)
    with closing(host.open_stream(schedule, tasks)) as stream, _own_torch_state(config.sizing, job.train.compile):
        with host.prefetch_first_batch(stream), pause_gc():
            from raypipe.training.worker.callback import StepCallback

            module = _build_module(config, start, collectives)
            steps = StepCallback(module, stream, host, audit, start, config.folder)
        _fit(steps, host, config.sizing.use_gpu)
        host.tell(Ended(steps.finished))
        host.flush()
        collectives.barrier()  # a rank that left before rank 0 had saved and said so would have the group killed
    return steps.finished


@contextmanager
def _own_torch_state(sizing: Sizing, compiles: bool) -> Iterator[None]:
    """Training seeds torch and sets its threads. The calling process gets both back as they were.

    Compiled code is dropped too: torch compiles a function only so many times, so later runs would go without.
    """
    import torch

    threads = torch.get_num_threads()
    try:
        with torch.random.fork_rng(devices=[torch.cuda.current_device()] if sizing.use_gpu else []):
            torch.set_num_threads(sizing.cpus)
            yield
    finally:
        torch.set_num_threads(threads)
        if compiles:
            torch.compiler.reset()


def _build_module(config: WorkerConfig, start: Checkpoint, collectives: "Collectives") -> "TrainingModule":
    import torch

    from raypipe.training.worker.module import TrainingModule

    job, sizing = config.job, config.sizing
    torch.manual_seed(derive_seed("weights", job.train.seed))
    network = _build_network(config, start)
    flat = None
    if sizing.use_gpu or job.train.compile:
        flat = network.tune_for_gpu()
    elif job.train.precision == "32-true":
        flat = network.tune_for_cpu(sizing.cpus)
        if flat:
            torch.set_num_threads(1)  # torch's idle threads would spin on the cores that the model's own threads need
    return TrainingModule(network, flat, job, collectives)


def _build_network(config: WorkerConfig, start: Checkpoint) -> "Model":
    """Build the network, with the weights that training goes on from."""
    from raypipe.models.tensors import as_arrays, as_tensors

    job, kind, encoders = config.job, kind_of(config.job), config.cache.encoders()
    if start.weights and isinstance(kind, PretrainedKind):
        return kind.network_with(start.weights, encoders)
    network = kind.network(encoders)
    if start.weights:
        network.load_state_dict(as_tensors(start.weights))
    elif job.train.init_from:
        weights = load_parent_weights(job, config.folder, as_arrays(network.state_dict()))
        network.load_state_dict(as_tensors(weights))
    else:
        network.set_first_weights()
    return network


def _fit(steps: "StepCallback", host: WorkerHost, use_gpu: bool) -> None:
    from raypipe.training.worker.precision import allow_cpu_bfloat16
    from raypipe.training.worker.trainer import RunTrainer
    from raypipe.training.worker.user_callbacks import ForwardingLogger

    # Some column mixes leave parameters unused. Searching for them also keeps DDP from regrouping
    # its buckets after the first step, which would change the rounding of a resumed run.
    placement = host.lightning_arguments(find_unused_parameters=steps.module.flat is None)
    is_mixed_on_cpu = not use_gpu and steps.job.train.precision != "32-true"
    has_callbacks = not steps.callbacks.is_empty
    with _quiet_lightning(), allow_cpu_bfloat16() if is_mixed_on_cpu else nullcontext():
        trainer = RunTrainer(
            accelerator="gpu" if use_gpu else "cpu",
            precision=steps.job.train.precision,
            max_epochs=1,
            callbacks=[steps.callbacks, steps] if has_callbacks else [steps],
            logger=ForwardingLogger(steps.module.logged) if has_callbacks else False,
            log_every_n_steps=1,
            # Lightning itself never validates. Anything but 1 makes EarlyStopping look after each validation.
            check_val_every_n_epoch=2 if steps.schedule.validation_counts.any() else 1,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
            **placement,
        )
        trainer.progress = steps.progress
        trainer.fit(steps.module, train_dataloaders=steps)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its hints are about a `Trainer` that the user did not write."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module="lightning")
        for name in ("lightning.pytorch", "lightning.fabric"):
            lightning_logger = logging.getLogger(name)
            stack.callback(lightning_logger.setLevel, lightning_logger.level)
            lightning_logger.setLevel(logging.WARNING)
        yield
