"""`predict`, and the context in which any command runs a trained model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from raypipe.cluster.gpus import probe
from raypipe.commands.context import (
    MAX_VALUES_ON_THREADS,
    MAX_VALUES_TO_FORECAST_HERE,
    CommandContext,
    Workload,
    open_context,
)
from raypipe.commands.devices import can_run_on_threads, open_device
from raypipe.commands.family import family_of
from raypipe.commands.ray_client import refuse_ray_client
from raypipe.console import Console
from raypipe.evaluation.calibrate import load_or_fit_calibration, require_calibratable
from raypipe.evaluation.learn_dependence import load_or_learn_summer, require_held_out_errors
from raypipe.forecast.outputs.choice import choose_destination
from raypipe.forecast.outputs.destination import Destination, WrittenForecasts
from raypipe.forecast.request import ForecastRequest, ForecastSummary, PredictOptions
from raypipe.forecast.skipped import describe_skipped
from raypipe.forecast.totals.options import Totals
from raypipe.job import Job
from raypipe.job.scale import ScaleSettings
from raypipe.job.stored import job_from_stored
from raypipe.models.saved import read_card
from raypipe.storage.location import require_writable
from raypipe.storage.run_folder import RunFolder
from raypipe.units import format_count

_FEW_OUTCOMES = 50


def predict(
    run: RunFolder, options: PredictOptions, address: str | None, console: Console
) -> tuple[WrittenForecasts, ForecastSummary]:
    """Write the run's forecasts. Returns where they are, for `read_forecasts`, and what was and was not forecast."""
    refuse_ray_client(address)
    destination = choose_destination(run, options)
    destination.require_usable()
    job, model = job_of_run(run), run.final_model()
    request = family_of(job).request_forecasts(model, destination.location, options)
    require_held_out(job, options.calibrate, options.totals)
    if model == run.model and run.refit.root.children():
        console.warn("train.refit has not finished, so this is the model from before it. Run `raypipe train` again.")
    on_threads = can_run_on_threads(request)
    with (
        destination.receiving(request) as request,
        open_forecast_context(request, run, "--out", address, console, on_threads) as (request, context),
    ):
        return forecast_and_report(with_held_out_fits(request, options.calibrate, run, context), destination, context)


def job_of_run(run: RunFolder) -> Job:
    """The job that the run's model was trained with."""
    return job_from_stored(read_card(run.model).job)


def require_held_out(job: Job, calibrate: bool, totals: Totals) -> None:
    """Refuse what needs a validation period, if the run has none."""
    if calibrate:
        require_calibratable(job)
    if totals:
        require_held_out_errors(job)


@contextmanager
def open_forecast_context(
    request: ForecastRequest,
    run: RunFolder,
    out_setting: str,
    address: str | None,
    console: Console,
    on_threads: bool = False,
) -> Iterator[tuple[ForecastRequest, CommandContext]]:
    """The context for running a trained model, and the request with its device.

    `out_setting` is the key or flag that names `request.out`. See `open_device` for `on_threads`. It suits only short
    tasks, since Ctrl-C has to wait for those that are running.
    """
    require_writable(request.out, out_setting)
    job = request.job.model_copy(update={"scale": _scale_for(request)})
    max_values = MAX_VALUES_ON_THREADS if on_threads else MAX_VALUES_TO_FORECAST_HERE
    workload = Workload(job, request.source, request.out, out_setting, max_values, model=request.model)
    with (
        open_context(workload, address, console, run.root) as context,
        open_device(request, context, on_threads) as device,
    ):
        yield replace(request, device=device), context


def _scale_for(request: ForecastRequest) -> ScaleSettings:
    """The machine that forecasts need not be like the one that trained.

    Rows and forecasts go through storage, so the object store can be small unless batches pass it on to a GPU.
    """
    return ScaleSettings(
        workers=1,
        cpus_per_worker=1,
        use_gpu="auto" if request.may_use_gpu else False,
        object_store_memory="auto" if request.may_use_gpu and probe.shows_a_gpu() else "80MB",
        max_wait=request.job.scale.max_wait,
    )


def with_held_out_fits(
    request: ForecastRequest, calibrate: bool, run: RunFolder, context: CommandContext
) -> ForecastRequest:
    """The request with the run's calibration and with what its totals need. Each is fitted now if the run lacks it."""
    if calibrate:
        calibration = load_or_fit_calibration(run, context, like=request)
        for line in calibration.lines():
            context.console.info(line)
        request = replace(request, calibration=calibration)
    if request.totals:
        summer = load_or_learn_summer(run, context, like=request)
        outcomes = min(correlations.outcomes for correlations in summer.correlations.values())
        source = f"The quantiles of the sums are learned from {format_count(outcomes, 'held-out outcome')}."
        if outcomes < _FEW_OUTCOMES:
            context.console.warn(f"{source} To make them surer, train with a longer validation.length.")
        else:
            context.console.info(source)
        request = replace(request, summer=summer)
    return request


def forecast_and_report(
    request: ForecastRequest, destination: Destination, context: CommandContext
) -> tuple[WrittenForecasts, ForecastSummary]:
    """Write the forecasts, and tell the user what was filled, skipped or already seen in training."""
    family, console = family_of(request.job), context.console
    console.info(f"Forecasting from {request.source.describe_rows()}.")
    written, summary = destination.publish(request, family.write_forecasts, context)
    for line in summary.findings.lines():
        console.info(line)
    for warning in (*summary.warnings, *written.warnings):
        console.warn(warning)
    if summary.inside_training:
        console.warn(
            f"{family.inside_training_warning.format(count=summary.inside_training)}. "
            "The model has seen what it forecasts there, so its errors will look smaller than they are."
        )
    if len(summary.skipped):
        file = written.skipped_file
        consequence = ", and are in no total" if request.totals.has_groups else ""
        console.warn(f"{len(summary.skipped):,} series have no forecast{consequence}; {file.shown()} lists them.")
        for line in describe_skipped(summary.skipped):
            console.info(line)
    for note in written.notes:
        console.info(note)
    as_sums = f", as {request.totals.describe()}," if request.totals else ""
    console.result(f"Forecasts for {summary.forecast:,} {family.unit}{as_sums} are in {written.location.shown()}.")
    return written, summary
