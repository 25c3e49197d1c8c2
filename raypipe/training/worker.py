"""The function that each Ray Train worker runs, from the newest checkpoint to the end or the next failure."""

import logging
import os
import re
import traceback
import warnings
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import ray
import ray.train
import torch
import torch.distributed as dist

from raypipe.cluster.sizing import Sizing
from raypipe.data.cache import Cache, Manifest
from raypipe.data.hashing import derive_seed
from raypipe.errors import InputError, RaypipeError
from raypipe.job import Job
from raypipe.models import build_network
from raypipe.models.tensors import as_tensors
from raypipe.run_folder import RunFolder
from raypipe.training.audit import Audit, rewind_audit
from raypipe.training.board import Link
from raypipe.training.checkpoints import Checkpoint, CheckpointState, newest_checkpoint
from raypipe.training.events import Ended, Failed, Started, Warned, Worker
from raypipe.windows.agenda import Agenda
from raypipe.windows.hold import HeldBlocks

_LOST_PEER = re.compile(r"gloo|nccl|connection (closed|reset|refused)|broken pipe|timed out", re.IGNORECASE)


@dataclass(frozen=True)
class Assignment:
    job: Job
    folder: RunFolder
    cache: Cache
    manifest: Manifest
    id_types: pa.Schema
    blocks: HeldBlocks
    sizing: Sizing
    can_grow: bool
    fresh_state: CheckpointState
    board: Any


class Dismissed(Exception):
    """Returning would mark the run finished in Ray Train. Raising makes it form a new group."""


def would_repeat(error: Exception) -> bool:
    """Whether a restart would meet the same error. A lost peer, node or connection is worth one."""
    if isinstance(error, ray.exceptions.RayTaskError):
        return not isinstance(error.cause, Exception) or would_repeat(error.cause)
    if isinstance(error, ray.exceptions.RayError | dist.DistError | OSError):
        return False
    if isinstance(error.__cause__, Exception):
        return would_repeat(error.__cause__)
    return not (isinstance(error, RuntimeError) and _LOST_PEER.search(str(error)))


def work(assignment: Assignment) -> None:
    context = ray.train.get_context()
    with closing(Link(assignment.board, context.get_world_rank(), assignment.job.name)) as link:
        try:
            _train(assignment, link, context.get_world_rank(), context.get_world_size())
        except Dismissed:
            raise
        except RaypipeError as error:
            link.tell(Failed(error, link.group), any_rank=True)
            raise
        except torch.OutOfMemoryError:
            link.tell(
                Failed(RaypipeError("A GPU ran out of memory. Lower train.batch_size."), link.group), any_rank=True
            )
            raise
        except Exception as error:
            if would_repeat(error):
                link.tell(
                    Failed(RaypipeError(f"A worker failed:\n{traceback.format_exc()}"), link.group), any_rank=True
                )
            raise


def _starting_point(assignment: Assignment, link: Link, rank: int) -> Checkpoint:
    """Rank 0 chooses, so that all start alike whatever their view of the storage."""
    chosen: list[Any] = [None]
    if rank == 0:
        newest = newest_checkpoint(assignment.folder.checkpoints, lambda text: link.tell(Warned(text)))
        chosen[0] = newest or Checkpoint(assignment.fresh_state, {}, {}, {})
        rewind_audit(assignment.folder, chosen[0].state.progress.step)
    dist.broadcast_object_list(chosen)
    checkpoint: Checkpoint = chosen[0]
    return replace(checkpoint, state=checkpoint.state.model_copy(update={"job": assignment.fresh_state.job}))


def _introduce(link: Link, ranks: int, step: int) -> None:
    everyone: list[Any] = [None] * ranks
    context = ray.get_runtime_context()
    dist.all_gather_object(everyone, (context.get_actor_id(), Worker(context.get_node_id(), os.getpid())))
    link.group = group = everyone[0][0]
    link.tell(Started(group, [worker for _, worker in everyone], step))


def _train(assignment: Assignment, link: Link, rank: int, ranks: int) -> None:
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
    if not cache.manifest_file.exists():  # a node that came after the driver's check
        raise InputError(
            f"The node at {ray.util.get_node_ip_address()} cannot reach {cache.folder}. "
            "Set storage to a shared file system or a URI such as s3://bucket/runs."
        )
    start = _starting_point(assignment, link, rank)
    progress, agenda = start.state.progress, Agenda.of(job, assignment.manifest, rank, ranks)
    _introduce(link, ranks, progress.step)

    torch.manual_seed(derive_seed("weights", job.train.seed))
    module = Forecaster(build_network(job, cache.encoders()), job)
    if start.weights:
        module.network.load_state_dict(as_tensors(start.weights))
    audit = None
    if job.train.audit:
        audit = Audit(folder.pending_audit, rank, job.data, cache, assignment.manifest.grid, assignment.id_types)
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
