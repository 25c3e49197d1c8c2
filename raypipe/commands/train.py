"""`train`: check the job, get its data, and hand over to the training driver."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from raypipe.cluster.gpus.choice import wants_gpus
from raypipe.commands.context import CommandContext, Workload, open_context
from raypipe.commands.prepare import check_source, load_or_prepare
from raypipe.commands.ray_client import refuse_ray_client
from raypipe.commands.resolve import resolve_job
from raypipe.console import Console
from raypipe.dataset.cache import Manifest
from raypipe.errors import InputError
from raypipe.job import Job
from raypipe.models.kind import kind_of, write_exports
from raypipe.models.saved import SavedModel
from raypipe.storage.lease import LeaseTaken, hold_lease
from raypipe.storage.location import Location, require_writable, without_secrets
from raypipe.storage.outages import explain_storage_failures
from raypipe.storage.run_folder import RunFolder, has_model
from raypipe.tracking.session import require_trackers, track_training, update_mlflow
from raypipe.training.callbacks import make_callbacks
from raypipe.training.driver.in_process import InProcessLauncher
from raypipe.training.driver.monitor import Ending
from raypipe.training.driver.run import Driver, Launcher, TrialOptions
from raypipe.training.pretrained import require_steps_or_weights
from raypipe.training.refit import refit_job


def train(job: Job, address: str | None, console: Console) -> RunFolder:
    """Train the job, or resume the run that has its name."""
    refuse_ray_client(address)
    job = resolve_job(job)
    with open_training_context(job, address, console) as context:
        manifest, _ = train_in(context)
    _settle_refit(job, address, console)
    console.info(f"Next: {_next_command(job, manifest)}")
    return RunFolder.of(job)


def _settle_refit(job: Job, address: str | None, console: Console) -> None:
    """Make, finish or remove the run's refit, as `train.refit` says, and export the model that then forecasts."""
    run = RunFolder.of(job)
    if not job.train.refit and not run.refit.root.children():
        return
    with hold_run(run.root), explain_storage_failures():
        if job.train.refit:
            console.info("Refitting on all the data, the held-out period included.")
            with open_training_context(resolve_job(refit_job(job)), address, console) as context:
                train_in(context)
        else:
            run.refit.root.remove()
        write_exports(SavedModel.load(run.final_model()), run.root)
        update_mlflow(job, run, console)


@contextmanager
def open_training_context(job: Job, address: str | None, console: Console) -> Iterator[CommandContext]:
    """Make the checks that need no cluster, and hold the run's lease for the length of the block."""
    source, run, kind = check_source(job), RunFolder.of(job), kind_of(job)
    require_steps_or_weights(job)
    require_users_code(job)
    if job.train.refit and kind.framework != "torch":
        raise InputError("train.refit does not apply to xgboost. Remove it, and train again with validation.length: 0.")
    require_writable(run.root, "storage")
    trains_on_ray = job.scale.workers != 0 and not job.train.is_zero_shot
    workload = Workload(job, source, Location.of(job.storage), "storage", trains_on_ray=trains_on_ray)
    with hold_run(run.root), open_context(workload, address, console, run.root) as context:
        yield context


def require_users_code(job: Job) -> None:
    """Refuse a model, a callback or a tracker that cannot be loaded or made."""
    require_trackers(job)  # first, so that MLflow is not imported by other code, with its telemetry on
    kind_of(job).require_usable()
    make_callbacks(job)


def train_in(context: CommandContext, trial: TrialOptions | None = None) -> tuple[Manifest, Ending]:
    """Prepare the data if need be, and train. Raises KeyboardInterrupt, after a checkpoint, on Ctrl-C or SIGTERM."""
    driver = Driver(context.job, context.workload.source, context.spool, context.console, trial)
    driver.require_resumable()
    if not has_model(RunFolder.of(context.job).model):  # a finished run may have nothing to do, on any machine
        require_gpus(context)
    driver.fetch_pretrained()
    manifest = load_or_prepare(context)
    track = partial(track_training, context.job, context.spool, context.console)
    if context.workload.trains_on_ray:
        return manifest, driver.run(manifest, lambda: _on_ray(context, trial), track)
    return manifest, driver.run(manifest, lambda: InProcessLauncher(context.job, context.console.info), track)


def require_gpus(context: CommandContext) -> None:
    """Refuse a job that needs GPUs and will get none that work. Call it before the data is prepared."""
    job = context.job
    if job.scale.use_gpu is True and not job.train.is_zero_shot and wants_gpus(job):
        if context.workload.trains_on_ray:
            context.cluster.sizing(job)
        else:
            InProcessLauncher(job, context.console.info)


def _on_ray(context: CommandContext, trial: TrialOptions | None) -> Launcher:
    from raypipe.training.driver.on_ray import RayLauncher  # a refused or finished job does not wait for Ray to load

    return RayLauncher(context.job, context.cluster, trial.blocks if trial else None)


@contextmanager
def hold_run(folder: Location) -> Iterator[None]:
    """Be the only job that trains in this folder, or raise InputError."""
    try:
        with hold_lease(folder):
            yield
    except LeaseTaken as holder:
        raise InputError(
            f"Another job ({holder}) is training the run in {folder.shown()}. "
            "Wait for it, stop it, or start a new run with name=ANOTHER."
        ) from None


def _next_command(job: Job, manifest: Manifest) -> str:
    run = RunFolder.of(job).root
    words = ["raypipe", "predict", run.shown() if run.is_local else without_secrets(run.uri), "--out", "forecasts"]
    lacks_inputs = job.data.known_columns and not job.data.join
    lacks_times = job.data.frequency == "observed" and not job.data.calendar_path
    if (lacks_inputs or lacks_times) and not manifest.has_future_rows:
        # Only the held-out period then has what a forecast needs.
        origin = manifest.last_observed_step + 1 - job.window.max_prediction_length
        words += ["--origin", manifest.grid.show(origin)]
    return shlex.join(words)
