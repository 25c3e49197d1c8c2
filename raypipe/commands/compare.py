"""`compare`: score several runs on the same points. It stores nothing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from raypipe.commands.family import EvaluationOptions, family_of
from raypipe.commands.predict import job_of_run, open_forecast_context
from raypipe.console import Console
from raypipe.errors import InputError
from raypipe.evaluation.comparison.folds import different_task_error, require_comparable
from raypipe.evaluation.comparison.series import compare_series
from raypipe.evaluation.comparison.table import compare_tables, request_shared_rows
from raypipe.forecast.device import Device
from raypipe.forecast.request import ForecastRequest
from raypipe.reporting.comparison import Comparison, build_comparison
from raypipe.storage.run_folder import RunFolder


def compare(
    runs: dict[str, RunFolder], options: EvaluationOptions, address: str | None, console: Console
) -> Comparison:
    """Score the runs beside each other and the baselines. Of the options, only the data, folds and overrides apply."""
    jobs = {name: job_of_run(run) for name, run in runs.items()}
    is_table = [job.data.layout == "table" for job in jobs.values()]
    if any(is_table) and not all(is_table):
        raise different_task_error("data.layout", {name: job.data.layout for name, job in jobs.items()})
    if all(is_table):
        if options.folds is not None:
            raise InputError("--folds is for series. Leave it out.")
        requests = request_shared_rows(runs, options.data, options.overrides)
    else:
        requests = {name: _request_backtests(name, run, options) for name, run in runs.items()}
        require_comparable(requests)
    for name, run in runs.items():
        if run.final_model() != run.model:
            console.info(f"The scores of {name} are those of its model from before train.refit.")

    largest = max(requests, key=lambda name: requests[name].source.rows)  # it decides whether a cluster is needed
    with open_forecast_context(requests[largest], runs[largest], "storage", address, console) as (request, context):
        console.info(f"Comparing {len(runs)} runs on {request.source.describe_rows()}.")
        # A cluster's GPUs hold one model, so the others run on its CPUs.
        others_device = Device(may_use_own_gpu=False) if request.device.actors else request.device
        requests = {name: replace(each, device=others_device, out=request.out) for name, each in requests.items()}
        requests[largest] = request
        if all(is_table):
            scored = compare_tables(requests, options.data is not None, context)
        else:
            scored = compare_series(requests, options.folds, context)
    for line in scored.warnings:
        console.warn(line)
    return build_comparison(scored, jobs)


def _request_backtests(name: str, run: RunFolder, options: EvaluationOptions) -> ForecastRequest:
    try:
        return family_of(job_of_run(run)).request_evaluation(run, options)
    except InputError as error:
        raise InputError(f"Cannot score {name}. {error}") from None


def name_runs(folders: Sequence[RunFolder]) -> dict[str, RunFolder]:
    """Name each run as its folder, or by its path if another has that name. One given twice counts once."""
    distinct = list({str(run.root): run for run in folders}.values())
    if len(distinct) < 2:
        raise InputError("Give at least two different runs to compare. `raypipe evaluate` scores a single one.")
    uses = Counter(run.root.name for run in distinct)
    return {run.root.name if uses[run.root.name] == 1 else run.root.shown(): run for run in distinct}
