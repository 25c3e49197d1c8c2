"""A torch worker: Lightning's DDP over this rank's stream of batches."""

import logging
import warnings
from contextlib import closing
from typing import Any

import torch
import torch.distributed as dist

from raypipe.data.hashing import derive_seed
from raypipe.models.tensors import as_tensors
from raypipe.training.assignment import Assignment, Dismissed, join
from raypipe.training.audit import Audit
from raypipe.training.board import Link
from raypipe.training.events import Ended
from raypipe.windows.agenda import Agenda


def _broadcast(value: Any, root: int) -> Any:
    dist.broadcast_object_list(values := [value], root)
    return values[0]


def train(assignment: Assignment, link: Link, rank: int, ranks: int) -> None:
    # Imported here to spare the driver and Ray Train's controller, which also load this module.
    import lightning
    from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment

    from raypipe.training.module import Forecaster
    from raypipe.training.steps import Steps
    from raypipe.windows.stream import Feed, has_windowing_node

    job, folder, sizing, cache = assignment.job, assignment.folder, assignment.sizing, assignment.cache
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")
    torch.set_num_threads(sizing.cpus)
    start = join(assignment, link, rank, ranks, _broadcast)
    progress, agenda = start.state.progress, Agenda.of(job, assignment.manifest, rank, ranks)

    torch.manual_seed(derive_seed("weights", job.train.seed))
    module = Forecaster(job.model.network(job, cache.encoders()), job)
    if start.weights:
        module.network.load_state_dict(as_tensors(start.weights))
    audit = None
    if job.train.audit:
        audit = Audit(folder.pending_audit, rank, job.data, cache, assignment.manifest, assignment.id_types)
    tasks = agenda.tasks(progress.step, validate_first=progress.owes_validation(agenda))
    with closing(Feed(agenda, tasks, assignment.blocks, has_windowing_node(rank, assignment.can_grow))) as feed:
        steps = Steps(module, feed, link, audit, start, folder)
        trainer = lightning.Trainer(
            accelerator="gpu" if sizing.use_gpu else "cpu",
            devices="auto",
            # Some column mixes leave parameters unused. Searching for them also keeps DDP from regrouping
            # its buckets after the first step, which would change the rounding of a resumed run.
            strategy=RayDDPStrategy(find_unused_parameters=True, broadcast_buffers=False),
            plugins=[RayLightningEnvironment()],
            precision=job.train.precision,
            gradient_clip_val=job.train.gradient_clip_val,
            max_epochs=1,
            callbacks=[steps],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
        )
        trainer.fit(module, train_dataloaders=steps)
        link.tell(Ended(steps.finished))
        link.flush()
        dist.barrier()  # a rank that left before rank 0 had saved and said so would have the group killed
    if not steps.finished:
        raise Dismissed
