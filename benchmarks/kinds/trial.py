"""One cell of compare.py's table, in a process of its own. It takes the path of a pickled `Trial`."""

import pickle
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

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
        """Write the forecasts, and return the seconds of training. A peer's include its forecasts.

        They are this process's CPU time, which other work on the machine does not add to. An ensemble's are by the
        clock, since it may be fitted on Ray.
        """
        if self.job:
            raypipe.prepare(self.job)
            run, seconds = timed(time.process_time, partial(raypipe.train, self.job))
        elif self.members:
            run, seconds = timed(time.monotonic, partial(raypipe.ensemble, *self.members, name="ensemble"))
        else:
            return self._run_peer()
        forecasts = pd.concat(run.predict(origin=origin, verbose=False).to_pandas() for origin in self.origins)
        forecasts.to_parquet(self.folder / "forecasts.parquet", index=False)
        return seconds

    def _run_peer(self) -> float:
        from benchmarks.kinds.peers import PEERS

        contest = load_contest(self.contest, self.data, self.folder.parent, self.periods_back)
        forecasts, seconds = timed(time.process_time, partial(PEERS[self.method], contest))
        forecasts.to_parquet(self.folder / "forecasts.parquet", index=False)
        return seconds


def timed(clock: Callable[[], float], work: Callable[[], Any]) -> tuple[Any, float]:
    began = clock()
    return work(), clock() - began


if __name__ == "__main__":
    print(f"\n{pickle.loads(Path(sys.argv[1]).read_bytes()).run()}")
