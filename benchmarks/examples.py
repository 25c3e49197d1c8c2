"""The example jobs and their data, for the benchmarks that build on them."""

import sys
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))
make_data = import_module("jobs.make_data")


def example(name: str, folder: Path, *overrides: str) -> list[str]:
    """The arguments that run an example on `folder`/data with a 500 MB store, as `folder`/runs/`name`."""
    places = [f"data.path={folder / 'data'}", f"storage={folder / 'runs'}"]
    return [str(ROOT / f"jobs/{name}.yaml"), *places, "scale.object_store_memory=500MB", *overrides]
