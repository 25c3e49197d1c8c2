"""`report`: one HTML page about a run."""

from typing import Any

from raypipe.commands.evaluate import evaluate, stored_evaluation
from raypipe.commands.family import EvaluationOptions
from raypipe.console import Console
from raypipe.job.file import parse_yaml
from raypipe.job.stored import job_from_stored
from raypipe.models.saved import SavedModel
from raypipe.reporting.page import render_report_page
from raypipe.storage.location import Location
from raypipe.storage.run_folder import RunFolder
from raypipe.tracking.session import update_mlflow
from raypipe.tracking.tracker import flatten


def report(run: RunFolder, address: str | None, console: Console) -> Location:
    """Write report.html from the last evaluation of these weights, which is made now if there is none."""
    saved = SavedModel.load(run.model, hashes=(0, 0))
    evaluation = stored_evaluation(run, saved) or evaluate(run, EvaluationOptions(), address, console)
    run.report.write(render_report_page(run, saved.job, evaluation).encode())
    if run.job.exists():
        job = job_from_stored(parse_yaml(run.job.read(), run.job.shown()))
        update_mlflow(job, run, console, _main_scores(evaluation.model_dump(mode="json")))
    return run.report


def _main_scores(evaluation: dict[str, Any]) -> dict[str, float]:
    """Pick the scores over all points, by names such as `evaluation.model.mae`. Several targets each have theirs."""
    by_target = {target: own.get("overall", own) for target, own in evaluation.get("targets", {}).items()}
    scores = flatten(evaluation.get("overall") or by_target, "evaluation.")
    return {name: value for name, value in scores if isinstance(value, float)}
