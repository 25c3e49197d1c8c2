"""The verbs that show what runs have learned. Each imports its code when it runs, so that `--help` is quick."""

import re
import sys
from typing import Annotated

import typer

from raypipe.cli.options import Address, Data, Origin, ReadingOverrides, RunPath
from raypipe.console import encodable, escape_controls
from raypipe.errors import InputError

_READING_OVERRIDE = re.compile(r"data\.[\w.]+=")


def register(app: typer.Typer) -> None:
    """Add the verbs to the application."""
    for verb in (plot, compare, ensemble, runs):
        app.command()(verb)


def plot(
    run: RunPath,
    overrides: ReadingOverrides = None,
    series: Annotated[
        list[str] | None,
        typer.Option(metavar="ID[,ID]", help="The ids of a series. May be repeated. Default: the 4 largest."),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A .png, .svg or .pdf. Default: RUN/plot.png, or RUN/training.png."),
    ] = None,
    data: Data = None,
    origin: Origin = None,
    calibrate: Annotated[bool, typer.Option("--calibrate", help="Draw calibrated intervals.")] = False,
    training: Annotated[bool, typer.Option("--training", help="Draw the losses, and no forecast.")] = False,
    address: Address = None,
) -> None:
    """Draw the history and the forecast of a few series, or the losses of the training."""
    from raypipe.cli.terminal import Terminal
    from raypipe.commands.plot import image_format, plot_forecasts, plot_training, save_figure
    from raypipe.forecast.request import PredictOptions
    from raypipe.storage.location import Location
    from raypipe.storage.run_folder import open_run

    folder = open_run(run)
    file = Location.of(out) if out else folder.root / ("training.png" if training else "plot.png")
    image_format(file)
    if not training:
        options = PredictOptions(
            data=data or None, origin=origin, overrides=tuple(overrides or ()), calibrate=calibrate
        )
        figure = plot_forecasts(folder, series or None, options, address, Terminal(sys.stderr))
    elif series or data or origin or calibrate or overrides:
        raise InputError("--training draws the losses, and takes only --out. Leave the other options out.")
    else:
        figure = plot_training(folder)
    save_figure(figure, file)
    _print(escape_controls(f"Wrote {file.shown()}."))


def compare(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN RUN... [data.KEY=VALUE]...",
            help="The runs' folders, and how to read files that differ from the training files.",
        ),
    ],
    data: Data = None,
    folds: Annotated[
        int | None, typer.Option(metavar="N", help="Default: those that no run has seen, up to 10.")
    ] = None,
    address: Address = None,
) -> None:
    """Score runs on the same points, beside naive baselines, and tell whether their differences are chance."""
    from raypipe.cli.terminal import Terminal
    from raypipe.commands.compare import compare, name_runs
    from raypipe.commands.family import EvaluationOptions
    from raypipe.storage.run_folder import open_run

    overrides = tuple(filter(_READING_OVERRIDE.match, runs))
    folders = name_runs([open_run(run) for run in runs if run not in overrides])
    options = EvaluationOptions(data or None, folds, overrides=overrides)
    _print(str(compare(folders, options, address, Terminal(sys.stderr))))


def ensemble(
    runs: Annotated[list[str], typer.Argument(metavar="RUN RUN...", help="The folders of the runs to combine.")],
    name: Annotated[str, typer.Option(help="The name of the new run, which is put beside the first.")],
    address: Address = None,
) -> None:
    """Combine runs into one that averages their forecasts, with weights fitted on the validation period."""
    from raypipe.cli.terminal import Terminal
    from raypipe.commands.ensemble import ensemble
    from raypipe.storage.run_folder import open_run

    ensemble([open_run(run) for run in runs], name, address, Terminal(sys.stderr, results=sys.stdout))


def runs(storage: Annotated[str, typer.Argument(help="The folder or URI that holds the runs.")] = "runs") -> None:
    """List the runs, the most recently updated first."""
    from raypipe.commands.runs import list_runs, runs_as_lines
    from raypipe.storage.location import Location

    folder = Location.of(storage)
    _print("\n".join(runs_as_lines(list_runs(folder), folder)))


def _print(text: str) -> None:
    print(encodable(text, sys.stdout))
