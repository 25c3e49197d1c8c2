"""`ensemble`: combine trained runs into a new one, with weights that are fitted on their validation period."""

import uuid
from collections.abc import Sequence

import numpy as np

from raypipe.commands.compare import name_runs
from raypipe.commands.frames import copy_frame
from raypipe.commands.predict import open_forecast_context
from raypipe.commands.ray_client import refuse_ray_client
from raypipe.commands.train import hold_run
from raypipe.console import Console
from raypipe.errors import InputError
from raypipe.evaluation.ensemble.fit import fit_weights
from raypipe.evaluation.ensemble.members import require_fit_together, require_same_files
from raypipe.evaluation.ensemble.result import FILE_NAME, EnsembleFit
from raypipe.evaluation.request import request_backtests
from raypipe.forecast.request import load_usable_model
from raypipe.job import Job
from raypipe.job.stored import write_job
from raypipe.models.ensemble.blend import Weights
from raypipe.models.ensemble.job import ensemble_job
from raypipe.models.ensemble.packing import pack
from raypipe.models.ensemble.settings import ENSEMBLE
from raypipe.models.saved import SavedModel
from raypipe.reporting.overview import read_overview
from raypipe.storage.location import require_writable
from raypipe.storage.outages import explain_storage_failures
from raypipe.storage.run_folder import REFIT, RunFolder, has_model
from raypipe.training.summary import Summary
from raypipe.units import format_count

_FEW_POINTS = 100


def ensemble(folders: Sequence[RunFolder], name: str, address: str | None, console: Console) -> RunFolder:
    """Write the ensemble of these runs to a new run of this name, beside the first of them."""
    refuse_ray_client(address)
    if len({str(folder.root) for folder in folders}) < 2:
        raise InputError("Give at least two different runs to make an ensemble of.")
    if "/" in name:
        raise InputError(f"--name is {name!r}. Give a name without a slash: the ensemble is put beside the first run.")
    runs = name_runs(folders)
    members = {each: load_usable_model(run.model) for each, run in runs.items()}
    require_fit_together(members)
    require_same_files(runs, members)
    models = list(members.values())
    job = ensemble_job(models, name, folders[0].root.parent.uri, models[0].job.data.path)
    run = RunFolder.of(job)
    require_writable(run.root, "--name")
    _require_unused(run)
    with hold_run(run.root), explain_storage_failures():
        _require_unused(run)
        job = copy_frame(job, folders[0])
        fit = _fit(job, members, address, console)
        weights = {part: np.array([each.weights.get(part, 0) for each in fit.members], float) for part in fit.scores}
        write_job(job, run.job)
        fit.write(run.root / FILE_NAME)
        _save_refit(job, runs, weights, console)
        Summary(status="finished").write(run.summary)
        pack(job, models, weights).save(run.model)  # last, since a run that has no model may be made again
    _show(fit, console)
    console.info(f"The ensemble is in {run.root.shown()}.")
    return run


def _require_unused(run: RunFolder) -> None:
    if has_model(run.model) or (run.job.exists() and read_overview(run).kind != ENSEMBLE):
        raise InputError(f"There is a run in {run.root.shown()} already. Choose another --name, or delete that run.")


def _fit(job: Job, members: dict[str, SavedModel], address: str | None, console: Console) -> EnsembleFit:
    """The tasks load the members from a draft of the ensemble, which has no weights yet."""
    run = RunFolder.of(job)
    draft = RunFolder(run.root / f"_scratch-{uuid.uuid4().hex}")
    try:
        pack(job, list(members.values()), weights={}).save(draft.model)
        request = request_backtests(draft, None, as_in_training=True)
        with open_forecast_context(request, run, "--name", address, console) as (request, context):
            console.info(f"Fitting the weights of {len(members)} runs on {request.source.describe_rows()}.")
            return fit_weights(request, list(members), context)
    finally:
        draft.root.remove()


def _save_refit(job: Job, runs: dict[str, RunFolder], weights: Weights, console: Console) -> None:
    """If members have `train.refit`, give the ensemble a refit too: their final models, with the same weights."""
    refit = RunFolder.of(job).refit
    refit.root.remove()
    refitted = [name for name, run in runs.items() if run.final_model() != run.model]
    if not refitted:
        return
    console.info(f"The weights are fitted before train.refit. Forecasts use the refit of {', '.join(refitted)}.")
    models = [SavedModel.load(run.final_model()) for run in runs.values()]
    pack(ensemble_job(models, f"{job.name}/{REFIT}", job.storage, job.data.path), models, weights).save(refit.model)


def _show(fit: EnsembleFit, console: Console) -> None:
    for line in fit.lines():
        console.result(line)
    if fit.points < _FEW_POINTS:
        console.warn(
            f"The weights rest on only {format_count(fit.points, 'outcome')}. To make them surer, train the members "
            "with a longer validation.length."
        )
    for member in fit.members:
        if not any(member.weights.values()):
            console.info(f"{member.name} has no weight. An ensemble without it would forecast sooner.")
