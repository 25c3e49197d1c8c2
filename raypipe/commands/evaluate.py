"""`evaluate`: score a run beside its baselines, and keep the scores in its folder."""

from raypipe.commands.family import EvaluationOptions, family_of
from raypipe.commands.predict import job_of_run, open_forecast_context, require_held_out, with_held_out_fits
from raypipe.commands.ray_client import refuse_ray_client
from raypipe.console import Console
from raypipe.evaluation.result_by_target import SeriesEvaluation
from raypipe.evaluation.table_result import TableEvaluation
from raypipe.models.saved import SavedModel
from raypipe.sources.formats.memory import FRAME_NAME
from raypipe.storage.location import portable_path
from raypipe.storage.outages import explain_storage_failures
from raypipe.storage.run_folder import RunFolder


def evaluate(
    run: RunFolder, options: EvaluationOptions, address: str | None, console: Console, is_on_frame: bool = False
) -> SeriesEvaluation | TableEvaluation:
    """Score the run, write evaluation.json and show the verdict. A frame's files are temporary, and are not named."""
    evaluation = score_run(run, options, address, console)
    if options.data:
        evaluation.data = [FRAME_NAME] if is_on_frame else [portable_path(path) for path in options.data]
    with explain_storage_failures():
        evaluation.write(run.evaluation, indent=1)
    for line in evaluation.lines():
        console.result(line)
    for line in evaluation.cautions():
        console.warn(line)
    console.info(f"All scores are in {run.evaluation.shown()}.")
    return evaluation


def score_run(
    run: RunFolder, options: EvaluationOptions, address: str | None, console: Console
) -> SeriesEvaluation | TableEvaluation:
    """Backtest a run on series, or score the rows of a table."""
    refuse_ray_client(address)
    family = family_of(job_of_run(run))
    request = family.request_evaluation(run, options)
    require_held_out(request.job, options.calibrate, options.totals)
    if run.final_model() != run.model:
        console.info("These are the scores of the model from before train.refit.")
    with open_forecast_context(request, run, "storage", address, console) as (request, context):
        console.info(f"Evaluating on {request.source.describe_rows()}.")
        request = with_held_out_fits(request, options.calibrate, run, context)
        return family.evaluate(request, options, context)


def stored_evaluation(run: RunFolder, saved: SavedModel) -> SeriesEvaluation | TableEvaluation | None:
    """The run's last evaluation, if it is of these weights."""
    evaluation = family_of(saved.job).read_evaluation(run)
    return evaluation if evaluation and evaluation.model == saved.identity else None
