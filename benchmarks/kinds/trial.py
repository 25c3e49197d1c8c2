"""One cell of compare.py's table, in a process of its own. It takes the path of a pickled `Trial`."""

import pickle
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import raypipe
from benchmarks.kinds.contests import load_contest


@dataclass(frozen=True)
class Trial:
    """A kind has a `job`, an ensemble has `members`, and a peer has neither."""

    data: Path
    contest: str
    periods_back: int
    method: str
    folder: Path
    origins: list[str]
    job: raypipe.Job | None = None
    members: tuple[Path, ...] = ()

    def run(self) -> float:
        """Write the forecasts, and return the seconds of training. A peer's include its forecasts."""
        began = time.monotonic()
        if self.job or self.members:
            run = raypipe.train(self.job) if self.job else raypipe.ensemble(*self.members, name="ensemble")
            seconds = time.monotonic() - began
            forecasts = pd.concat(run.predict(origin=origin, verbose=False).to_pandas() for origin in self.origins)
        else:
            from benchmarks.kinds.peers import PEERS

            forecasts = PEERS[self.method](load_contest(self.contest, self.data, self.folder.parent, self.periods_back))
            seconds = time.monotonic() - began
        forecasts.to_parquet(self.folder / "forecasts.parquet", index=False)
        return seconds


if __name__ == "__main__":
    print(f"\n{pickle.loads(Path(sys.argv[1]).read_bytes()).run()}")
