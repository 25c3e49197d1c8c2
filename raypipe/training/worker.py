"""The function that each Ray Train worker runs, from the newest checkpoint to the end or the next failure."""

import logging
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
from raypipe.errors import RaypipeError
from raypipe.job import Job
from raypipe.models import build_network
from raypipe.models.tensors import as_tensors
from raypipe.run_folder import RunFolder
from raypipe.training.audit import Audit, rewind_audit
from raypipe.training.board import Link
from raypipe.training.checkpoints import Checkpoint, CheckpointState, newest_checkpoint
from raypipe.training.events import Ended, Failed, Started, Warned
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
    fresh_state: CheckpointState
    board: Any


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
    with closing(Link(assignment.board, context.get_world_rank())) as link:
        try:
            _train(assignment, link, context.get_world_rank(), context.get_world_size())
        except RaypipeError as error:
            link.tell(Failed(error), any_rank=True)
            raise
        except torch.OutOfMemoryError:
            link.tell(Failed(RaypipeError("A GPU ran out of memory. Lower train.batch_size.")), any_rank=True)
            raise
        except Exception as error:
            if would_repeat(error):
                link.tell(Failed(RaypipeError(f"A worker failed:\n{traceback.format_exc()}")), any_rank=True)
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


def _windowing_cpus(sizing: Sizing) -> int:
    """GPU workers reserve a CPU for windowing, on any node, if their own node could always supply it."""
    if not sizing.use_gpu:
        return 0
    here = ray.get_runtime_context().get_node_id()
    cpus = next(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["NodeID"] == here)
    return int(cpus >= ray.train.get_context().get_local_world_size() * (sizing.cpus + 1))


def _train(assignment: Assignment, link: Link, rank: int, ranks: int) -> None:
    # Imported here to spare the driver and Ray Train's controller, which also load this module.
    import lightning
    from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment

    from raypipe.training.module import Forecaster
    from raypipe.training.steps import Steps
    from raypipe.windows.stream import Feed

    job, folder, sizing, cache = assignment.job, assignment.folder, assignment.sizing, assignment.cache
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")
    torch.set_num_threads(sizing.cpus)
    start = _starting_point(assignment, link, rank)
    progress, agenda = start.state.progress, Agenda.of(job, assignment.manifest, rank, ranks)
    link.tell(Started(ranks, progress.step))

    torch.manual_seed(derive_seed("weights", job.train.seed))
    module = Forecaster(build_network(job, cache.encoders()), job)
    if start.weights:
        module.network.load_state_dict(as_tensors(start.weights))
    audit = None
    if job.train.audit:
        audit = Audit(folder.pending_audit, rank, job.data, cache, assignment.manifest.grid, assignment.id_types)
    tasks = agenda.tasks(progress.step, validate_first=progress.owes_validation(agenda))
    with closing(Feed(agenda, tasks, assignment.blocks, _windowing_cpus(sizing))) as feed:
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
