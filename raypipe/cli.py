"""The `raypipe` command."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

import raypipe

app = typer.Typer(
    help="Train forecasting models on parquet data larger than memory, on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobFile = Annotated[str, typer.Argument(metavar="JOB.yaml", help="The job file.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY.PATH=VALUE]...", help="Settings that replace the file's, as YAML.")
]
RunPath = Annotated[str, typer.Argument(metavar="RUN", help="The run's folder, <storage>/<name>.")]
Address = Annotated[
    str | None, typer.Option(help="A Ray cluster to join. Without it or RAY_ADDRESS, a private one is used.")
]


@contextmanager
def _explained() -> Iterator[None]:
    from raypipe.terminal import printable

    try:
        yield
    except raypipe.RaypipeError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, raypipe.InputError) else 1) from None
    except KeyboardInterrupt as interruption:
        print(f"Interrupted. {interruption}".strip(), file=sys.stderr)
        raise typer.Exit(1) from None


@app.command()
def demo(
    folder: Annotated[str, typer.Argument(help="Where to put the data, the run and the forecasts.")] = "raypipe-demo",
    address: Address = None,
) -> None:
    """Generate retail data, train a TFT and forecast."""
    with _explained():
        raypipe.demo(folder, address)


@app.command()
def prepare(job: JobFile, overrides: Overrides = None, address: Address = None) -> None:
    """Read, check and cache the data. Training does this when needed."""
    with _explained():
        raypipe.prepare(raypipe.Job.load(job, overrides or []), address)


@app.command()
def train(job: JobFile, overrides: Overrides = None, address: Address = None) -> None:
    """Train, or resume the run of that name."""
    with _explained():
        raypipe.train(raypipe.Job.load(job, overrides or []), address)


@app.command()
def predict(
    run: RunPath,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Default: RUN/forecasts.")] = None,
    data: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="May be repeated. Default: the training data.")
    ] = None,
    origin: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The first time to forecast. Default: after each series' last target."),
    ] = None,
    address: Address = None,
) -> None:
    """Write one forecast a series, as parquet."""
    with _explained():
        raypipe.predict(run, out, data, origin, address)


@app.command()
def export(run: RunPath) -> None:
    """Write model.ckpt for the installed pytorch-forecasting."""
    with _explained():
        print(f"Wrote {raypipe.export(run)}.")


def main() -> None:
    app(prog_name="raypipe")
