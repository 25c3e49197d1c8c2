"""Renders the report's page. The templates escape all text, and the page loads no other file."""

import jinja2

from raypipe.evaluation.formatting import format_number
from raypipe.evaluation.result_by_target import SeriesEvaluation
from raypipe.evaluation.table_result import TableEvaluation
from raypipe.job import Job
from raypipe.reporting.series import series_content
from raypipe.reporting.table import table_content
from raypipe.reporting.training import training_content
from raypipe.storage.run_folder import RunFolder


def render_report_page(folder: RunFolder, job: Job, evaluation: SeriesEvaluation | TableEvaluation) -> str:
    """Build the HTML of a run's report, from its evaluation and the records of its training."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("raypipe.reporting"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["number"] = format_number
    if isinstance(evaluation, TableEvaluation):
        template = "table.html"
        content = table_content(folder, evaluation)
    else:
        template = "series.html"
        content = series_content(evaluation)
    return environment.get_template(template).render(content | training_content(folder), job=job, evaluation=evaluation)
