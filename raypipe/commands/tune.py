"""`tune`: from a job with a search space to the job file of the best trial."""

import shlex

from raypipe.commands.context import CommandContext, Workload, open_context
from raypipe.commands.prepare import check_source, load_or_prepare
from raypipe.commands.ray_client import refuse_ray_client
from raypipe.commands.resolve import resolve_job
from raypipe.commands.train import hold_run, open_training_context, require_gpus, require_users_code, train_in
from raypipe.console import Console
from raypipe.dataset.cache import Cache, Manifest
from raypipe.errors import InputError, RaypipeError
from raypipe.job import Job
from raypipe.job.join import JoinSettings
from raypipe.job.stored import write_job
from raypipe.job.values import as_list
from raypipe.models.kind import kind_of
from raypipe.storage.location import Location, require_writable
from raypipe.storage.run_folder import RunFolder
from raypipe.training.driver.run import TrialOptions
from raypipe.tuning.search import Search, Trial, search_file, steps_to_first_rung, stored_search_settings


def tune(job: Job, address: str | None, console: Console) -> Job:
    """Search the job's `tune.space`, or resume the search that has its name. Returns the job of the best trial."""
    refuse_ray_client(address)
    if job.scale.workers == 0:
        raise InputError("Trials run on Ray, so tune needs workers there. Remove scale.workers: 0.")
    job = resolve_search(job)
    file = search_file(job)
    search, source, folder = Search.of(job, file), check_source(job), file.parent
    require_users_code(job)
    require_writable(folder, "storage")
    workload = Workload(job, source, Location.of(job.storage), "storage", trains_on_ray=True)
    with hold_run(folder), open_context(workload, address, console, folder) as context:
        has_trials_left = not all(trial.is_over for trial in search.trials)
        if has_trials_left:
            require_gpus(context)
        manifest = load_or_prepare(context)
        if search.data_fingerprint not in (None, manifest.fingerprint):
            raise InputError(f"The search in {folder.shown()} was on other data. Start a new one with name=ANOTHER.")
        search.data_fingerprint = manifest.fingerprint
        search.write(file, durable=True)
        if has_trials_left:
            _run_trials(search, manifest, context)
        return _write_best_job(search, manifest, context)


def resolve_search(job: Job) -> Job:
    """The job as its search will run it. A search keeps the defaults that it began with."""
    return resolve_job(job, stored_search_settings(job))


def _run_trials(search: Search, manifest: Manifest, context: CommandContext) -> None:
    from raypipe.tuning.trials import run_search

    job, cluster, console = context.job, context.cluster, context.console
    sizing = cluster.sizing(job)
    workers = 1 if job.scale.workers == "auto" else job.scale.workers
    fewest = workers if isinstance(workers, int) else workers[0]
    at_once = (
        max(cluster.room_for_workers(sizing) // fewest, 1) if job.tune.concurrent == "auto" else job.tune.concurrent
    )
    jobs = [_with_absolute_paths(_validated_at_rungs(trial.job(job), manifest)) for trial in search.trials]
    for trial_job in jobs:
        trial_job.scale.workers, trial_job.scale.cpus_per_worker = workers, sizing.cpus

    def on_change(trial: Trial) -> None:
        search.write(search_file(job), durable=True)
        if trial.is_over:
            console.info(trial.line())

    if len(search.trials) < job.tune.trials:
        console.info(f"tune.space has too few settings for {job.tune.trials} trials.")
    left = sum(not trial.is_over for trial in search.trials)
    console.info(f"Running {left} of {len(search.trials)} trials, {at_once} at a time.")
    blocks = cluster.hold_blocks(job, Cache.of(job, context.workload.source), manifest)
    run_search(search.trials, jobs, manifest, blocks, _train_trial, at_once, on_change)
    for trial in search.trials:
        if not trial.is_over:
            console.warn(f"{trial.line()} The same command tries it again.")


def _train_trial(job: Job, options: TrialOptions) -> None:
    with open_training_context(job, None, Console()) as context:
        train_in(context, options)


def _write_best_job(search: Search, manifest: Manifest, context: CommandContext) -> Job:
    job, best, console = context.job, search.best, context.console
    if best is None:
        raise RaypipeError("\n".join(["No trial came to a validation loss.", *map(Trial.line, search.trials)]))
    best_job = _validated_at_rungs(best.job(job), manifest).model_copy(update={"name": f"{job.name}-best"})
    file, run = search_file(job).parent / "best.yaml", RunFolder.of(best.job(job)).root.shown()
    write_job(best_job, file)
    console.result(f"The best: {best.line()}")
    console.result(f"Its job is {file.shown()}, and its run {run}.")
    console.info(f"Next: {shlex.join(['raypipe', 'report', run])}")
    return best_job


def _validated_at_rungs(job: Job, manifest: Manifest) -> Job:
    last_step = kind_of(job).schedule(manifest).last_step
    job.validation.every = min(job.validation.every or last_step, steps_to_first_rung(last_step))
    return job


def _with_absolute_paths(job: Job) -> Job:
    """Trials start in other folders."""
    job.storage = Location.of(job.storage).uri
    data = job.data.converted_paths(lambda path: Location.of(path).uri)
    job.data.path, job.data.static_path = as_list(data["path"]), data["static_path"]
    job.data.join, job.data.calendar_path = [JoinSettings(**table) for table in data["join"]], data["calendar_path"]
    if job.train.init_from:
        job.train.init_from = Location.of(job.train.init_from).uri
    return job
