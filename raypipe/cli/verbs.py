"""The verbs of the `raypipe` command. Each imports its code when it runs, so that `--help` is quick."""

import atexit
import gc
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
import typer.core

from raypipe.cli import cache, cluster, results
from raypipe.cli.options import (
    ARGUMENTS,
    Address,
    Calibrate,
    Cumulative,
    Data,
    JobFile,
    Origin,
    Overrides,
    ReadingOverrides,
    RunPath,
    Total,
    TotalBy,
)
from raypipe.console import escape_controls
from raypipe.errors import InputError, RaypipeError
from raypipe.process import claim_process, raise_on_sigterm, take_last_signal

if TYPE_CHECKING:
    from raypipe.cli.terminal import Terminal
    from raypipe.job import Job
    from raypipe.storage.run_folder import RunFolder


class _ExplainErrors(typer.core.TyperGroup):
    """Turns the failures that raypipe explains into a message and an exit status."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        take_last_signal()
        try:
            with raise_on_sigterm():
                return super().invoke(ctx)
        except RaypipeError as error:
            print(f"Error: {escape_controls(str(error))}", file=sys.stderr)
            raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
        except KeyboardInterrupt as interruption:
            cause = "Stopped by SIGTERM." if take_last_signal() == signal.SIGTERM else "Interrupted."
            print(f"{cause} {interruption}".strip(), file=sys.stderr)
            raise typer.Exit(1) from None


app = typer.Typer(
    cls=_ExplainErrors,
    help="Train forecasting models on parquet data larger than memory, on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(cache.app, name="cache")
app.add_typer(cluster.app, name="cluster")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"raypipe {version('raypipe')}")
        raise typer.Exit


@app.callback()
def _options_before_the_verb(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    folder: Annotated[str, typer.Argument(help="Where to put the data, the run and the forecasts.")] = "raypipe-demo",
    data_only: Annotated[
        bool, typer.Option("--data-only", is_eager=True, help="Write the data and the job, and stop.")
    ] = False,
    address: Address = None,
) -> None:
    """Generate retail data, train a TFT and forecast."""
    from raypipe.commands.demo import demo, write_demo

    if data_only:
        write_demo(Path(folder), _terminal())
    else:
        demo(Path(folder), address, _terminal())


@app.command()
def init(
    path: Annotated[str, typer.Argument(help="A file, folder, glob or URI.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY.PATH=VALUE]...", help="What not to guess, such as data.target=sales."),
    ] = None,
) -> None:
    """Look at the data and print a job file."""
    from raypipe.cli.terminal import Terminal
    from raypipe.commands.init import init

    print(init([path], overrides or [], Terminal(sys.stderr)), end="")


@app.command()
def prepare(job: JobFile, overrides: Overrides = None, address: Address = None) -> None:
    """Read, check and cache the data. Training does this when needed."""
    from raypipe.commands.prepare import prepare

    prepare(_load_job(job, overrides), address, _terminal())


@app.command()
def train(job: JobFile, overrides: Overrides = None, address: Address = None) -> None:
    """Train, or resume the run of that name."""
    from raypipe.commands.train import train

    train(_load_job(job, overrides), address, _terminal())


@app.command()
def tune(job: JobFile, overrides: Overrides = None, address: Address = None) -> None:
    """Search the job's tune.space, or resume that search, and write the best job file."""
    from raypipe.commands.tune import tune

    tune(_load_job(job, overrides), address, _terminal())


@app.command()
def predict(
    run: RunPath,
    overrides: ReadingOverrides = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="A folder, a .csv or .parquet file, or a Delta table. Default: RUN/forecasts."
        ),
    ] = None,
    format: Annotated[
        str | None, typer.Option(metavar="parquet|csv|delta", help="Default: by the suffix of --out, or else parquet.")
    ] = None,
    data: Data = None,
    origin: Origin = None,
    calibrate: Calibrate = False,
    total_by: TotalBy = None,
    total: Total = False,
    cumulative: Cumulative = False,
    what_if: Annotated[
        list[str] | None,
        typer.Option(metavar="CHANGE", help="Of a known input in the horizon, such as 'price*=0.8'. May be repeated."),
    ] = None,
    address: Address = None,
) -> None:
    """Write one forecast a series, or one for each row of a table, as parquet, CSV or Delta."""
    from raypipe.commands.predict import predict
    from raypipe.forecast.request import PredictOptions
    from raypipe.forecast.totals.options import Totals
    from raypipe.storage.location import Location

    place = None if out is None else Location.of(out)
    totals, changes = Totals.of(total_by, total, cumulative), tuple(what_if or ())
    options = PredictOptions(place, data or None, origin, tuple(overrides or ()), calibrate, totals, changes, format)
    predict(_open_run(run), options, address, _terminal())


@app.command()
def evaluate(
    run: RunPath,
    overrides: ReadingOverrides = None,
    data: Data = None,
    folds: Annotated[
        int | None, typer.Option(metavar="N", help="Default: those that the model has not seen, up to 10.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Also score each of its values.")] = None,
    season: Annotated[int | None, typer.Option(metavar="STEPS", help="Default: by the frequency.")] = None,
    calibrate: Calibrate = False,
    total_by: TotalBy = None,
    total: Total = False,
    cumulative: Cumulative = False,
    address: Address = None,
) -> None:
    """Backtest on the last horizons of the data, or score a table's rows, beside naive baselines."""
    from raypipe.commands.evaluate import evaluate
    from raypipe.commands.family import EvaluationOptions
    from raypipe.forecast.totals.options import Totals

    totals = Totals.of(total_by, total, cumulative)
    options = EvaluationOptions(data or None, folds, by, season, calibrate, tuple(overrides or ()), totals)
    evaluate(_open_run(run), options, address, _terminal())


@app.command()
def report(run: RunPath, address: Address = None) -> None:
    """Write one HTML page about the run and its last evaluation, which it makes if there is none."""
    from raypipe.commands.report import report

    print(f"Wrote {report(_open_run(run), address, _terminal())}.")


@app.command()
def export(run: RunPath) -> None:
    """Write model.ckpt for the installed pytorch-forecasting, or model.ubj for xgboost."""
    from raypipe.commands.export import export

    print(f"Wrote {export(_open_run(run))}.")


results.register(app)


def _load_job(path: str, overrides: list[str] | None) -> "Job":
    from raypipe.job import Job

    return Job.load(path, overrides or [])


def _open_run(path: str) -> "RunFolder":
    from raypipe.storage.run_folder import open_run

    return open_run(path)


def _terminal() -> "Terminal":
    from raypipe.cli.terminal import Terminal

    return Terminal(sys.stderr, results=sys.stdout)


def main() -> None:
    """The entry point of the `raypipe` program."""
    claim_process()
    atexit.register(gc.freeze)  # or the interpreter searches all that was imported for garbage before it ends
    app(prog_name="raypipe")
