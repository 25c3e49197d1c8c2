"""How every worker begins, whatever it trains."""

from raypipe.training.audit import rewind_audit
from raypipe.training.checkpoints import Checkpoint, newest_checkpoint
from raypipe.training.events import Started, Warned
from raypipe.training.worker.host import Broadcast, Gather, WorkerConfig, WorkerHost


def join_group(config: WorkerConfig, host: WorkerHost, broadcast: Broadcast, gather: Gather) -> Checkpoint:
    """Meet the other ranks, and return the checkpoint to go on from.

    Rank 0 chooses it, so that all start alike whatever their view of the storage.
    """
    group, workers = host.form_group(gather)
    chosen = None
    if host.rank == 0:
        newest = newest_checkpoint(config.folder.checkpoints, lambda text: host.tell(Warned(text)))
        chosen = newest or Checkpoint(config.fresh_state, {}, {}, {})
        rewind_audit(config.folder, chosen.state.progress.step)
    start: Checkpoint = broadcast(chosen, 0)
    host.tell(Started(group, workers, start.state.progress.step))
    return start.resumed_by(config.fresh_state.job)
