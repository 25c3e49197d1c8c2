"""The arguments and options that several verbs share."""

from typing import Annotated

import typer

from raypipe.commands.ray_client import refuse_ray_client

ARGUMENTS = "raypipe.arguments"  # the key in the context's `meta` of the words after `raypipe`


def _check_address(ctx: typer.Context, address: str | None) -> str | None:
    """Refuse Ray Client before the verb begins, with the user's own command as the job to submit."""
    if ctx.params.get("data_only"):
        return address
    words, command = iter(ctx.meta.get(ARGUMENTS, [])), ["raypipe"]
    for word in words:
        if word == "--address":
            next(words, None)
        elif not word.startswith("--address="):
            command.append(word)
    refuse_ray_client(address, command)
    return address


JobFile = Annotated[str, typer.Argument(metavar="JOB.yaml", help="The job file.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY.PATH=VALUE]...", help="Settings that replace the file's, as YAML.")
]
RunPath = Annotated[str, typer.Argument(metavar="RUN", help="The run's folder, <storage>/<name>.")]
ReadingOverrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[data.KEY=VALUE]...", help="How to read files that differ from the training files."),
]
Data = Annotated[list[str] | None, typer.Option(metavar="PATH", help="May be repeated. Default: the training data.")]
Origin = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="The first time to forecast. Default: after each series' last target."),
]
Calibrate = Annotated[bool, typer.Option("--calibrate", help="Fit the intervals to the validation period's outcomes.")]
TotalBy = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Totals by this id or static column. May be repeated.")
]
Total = Annotated[bool, typer.Option("--total", help="The total of all series.")]
Cumulative = Annotated[bool, typer.Option("--cumulative", help="Sums from the origin to each step.")]
Address = Annotated[
    str | None,
    typer.Option(
        help="A Ray cluster to join, or `local` for a private one. Default: RAY_ADDRESS, or else this machine.",
        callback=_check_address,
    ),
]
