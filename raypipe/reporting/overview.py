"""Reads the main facts of a run from its small files. It works on any run, however damaged or unfinished."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import yaml

from raypipe.errors import InputError
from raypipe.evaluation.formatting import format_number
from raypipe.storage.lease import is_leased
from raypipe.storage.run_folder import RunFolder, has_model
from raypipe.training.summary import Summary
from raypipe.units import format_duration


@dataclass(frozen=True)
class RunOverview:
    """Holds what a list of runs shows of each. What cannot be read is None."""

    name: str
    status: str  # that of summary.json, or else `killed`, `unstarted` or `damaged`
    kind: str | None
    updated: datetime | None
    problem: str | None
    summary: Summary | None

    def facts(self) -> dict[str, str]:
        """Format what is known for a notebook, by label."""
        facts = {"Status": self.status, "Problem": self.problem, "Model": self.kind}
        summary = self.summary
        if summary and summary.data:
            series = f" in {summary.data.series:,} series" if summary.data.series else ""
            facts["Data"] = f"{summary.data.rows:,} rows{series}"
        if summary:
            duration = f", in {format_duration(summary.training_seconds)}" if summary.training_seconds else ""
            facts["Steps"] = f"{summary.steps:,}{duration}"
        if summary and summary.best_val_loss is not None:
            facts["Best validation loss"] = f"{format_number(summary.best_val_loss)}, at step {summary.best_step}"
        facts["Updated"] = format_time(self.updated)
        return {label: text for label, text in facts.items() if text}


def format_time(time: datetime | None) -> str:
    """Write a time to the minute, by this machine's clock."""
    return f"{time.astimezone():%Y-%m-%d %H:%M}" if time else "-"


def read_overview(run: RunFolder) -> RunOverview:
    """Read the run's overview. A file that cannot be read becomes its `problem`, and raises nothing."""
    kind = summary = updated = None
    problems = []
    try:
        updated = run.job.info().mtime
        kind = str(yaml.safe_load(run.job.read())["model"]["kind"])
    except FileNotFoundError:
        if run.summary.exists() or has_model(run.model):
            problems.append("job.yaml is missing.")
    except (OSError, ValueError, yaml.YAMLError, KeyError, TypeError):
        problems.append("job.yaml cannot be read.")
    try:
        updated = run.summary.info().mtime or updated
        summary = Summary.read(run.summary)
    except FileNotFoundError:
        if has_model(run.model):
            problems.append("summary.json is missing.")
    except InputError as error:  # of a later release
        problems.append(str(error))
    except (OSError, ValueError):
        problems.append("summary.json cannot be read.")
    if summary and summary.status == "finished" and not has_model(run.model):
        problems.append("Its model is missing.")
    if problems:
        return RunOverview(run.root.name, "damaged", kind, updated, " ".join(problems), summary)
    return RunOverview(run.root.name, _status(run, summary), kind, updated, summary.error if summary else None, summary)


def _status(run: RunFolder, summary: Summary | None) -> str:
    """A job that is killed leaves `running` in its summary, so only the lease tells whether it lives."""
    if summary and summary.status != "running":
        return summary.status
    with suppress(OSError):  # a reader may lack the right to try the lock
        if not is_leased(run.root):
            return "killed" if summary else "unstarted"
    return "running"
