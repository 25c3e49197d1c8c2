"""`evaluate` and `report` for a run, from the arguments to the file."""

from contextlib import suppress
from dataclasses import dataclass, replace

from raypipe.errors import InputError
from raypipe.evaluation.calibrate import require_calibratable
from raypipe.evaluation.evaluate import MOST_FOLDS, evaluate
from raypipe.evaluation.result import EVALUATION_VERSION, Evaluation
from raypipe.forecast.request import Request
from raypipe.forecasting import forecasting
from raypipe.models.saved import SavedModel
from raypipe.run_folder import RunFolder


@dataclass(frozen=True)
class Backtest:
    data: list[str] | None = None
    folds: int | None = None
    by: str | None = None
    season: int | None = None
    calibrate: bool = False
    overrides: tuple[str, ...] = ()


def evaluated(folder: RunFolder, asked: Backtest, address: str | None) -> Evaluation:
    if not (1 <= (1 if asked.folds is None else asked.folds) <= MOST_FOLDS) or (
        asked.season is not None and asked.season < 1
    ):
        raise InputError(f"--folds must be from 1 to {MOST_FOLDS:,}, and --season at least 1.")
    request = Request.for_backtests(folder, asked.data, asked.overrides, asked.by)
    if asked.calibrate:
        require_calibratable(request.job)
    with forecasting(request, folder, address, "storage") as session:
        session.terminal.say(f"Backtesting on {request.source.describe_rows()}.")
        request = replace(request, calibration=session.calibration(folder) if asked.calibrate else None)
        evaluation = evaluate(request, session.read_stage, session.forecast_stage, asked.folds, asked.season, asked.by)
        folder.evaluation.write(evaluation.model_dump_json(indent=1).encode())
        for line in evaluation.lines():
            session.terminal.say(line)
        for line in evaluation.cautions():
            session.terminal.warn(line)
        session.terminal.say(f"The scores by fold, horizon and --by are in {folder.evaluation.shown()}.")
    return evaluation


def reported(folder: RunFolder, address: str | None) -> str:
    """The last evaluation serves if it is of these weights."""
    from raypipe.reporting.page import report_page

    saved, evaluation = SavedModel.load(folder.model, hashes=(0, 0)), None
    with suppress(FileNotFoundError, ValueError):
        kept = Evaluation.model_validate_json(folder.evaluation.read())
        if (kept.format_version, kept.model) == (EVALUATION_VERSION, saved.identity):
            evaluation = kept
    folder.report.write(report_page(folder, saved.job, evaluation or evaluated(folder, Backtest(), address)).encode())
    return str(folder.report)
