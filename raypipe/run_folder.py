"""Where things lie in a run's folder."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from raypipe.job import Job
from raypipe.storage import Location

IMPORTANCES = "feature_importances.csv"
LOG = "ray.log"
METRICS = "metrics.csv"
TENSORBOARD = "tensorboard"


@dataclass(frozen=True)
class RunFolder:
    root: Location

    @classmethod
    def of(cls, job: Job) -> "RunFolder":
        return cls(Location.of(job.storage) / job.name)

    @property
    def job(self) -> Location:
        return self.root / "job.yaml"

    @property
    def summary(self) -> Location:
        return self.root / "summary.json"

    @property
    def model(self) -> Location:
        return self.root / "model"

    @property
    def parent_model(self) -> Location:
        return self.root / "initial-model"

    @property
    def calibration(self) -> Location:
        return self.root / "calibration.json"

    @property
    def evaluation(self) -> Location:
        return self.root / "evaluation.json"

    @property
    def report(self) -> Location:
        return self.root / "report.html"

    @property
    def checkpoints(self) -> Location:
        return self.root / "checkpoints"

    @property
    def audit(self) -> Location:
        return self.root / "audit"

    @property
    def pending_audit(self) -> Location:
        return self.checkpoints / "audit"


class Spool:
    """A local folder for files that grow, which object storage cannot hold. On a disk it is the folder itself."""

    def __init__(self, destination: Location, local: Path) -> None:
        self.destination, self.local = destination, local
        self._uploaded: dict[Path, int] = {}

    def upload(self) -> None:
        if self.destination.is_local:
            return
        for path in self.local.rglob("*"):
            if path.is_file() and self._uploaded.get(path) != (modified := path.stat().st_mtime_ns):
                (self.destination / path.relative_to(self.local).as_posix()).write(path.read_bytes())
                self._uploaded[path] = modified


@contextmanager
def spooled(destination: Location) -> Iterator[Spool]:
    if destination.is_local:
        yield Spool(destination, Path(destination.path))
        return
    spool = Spool(destination, Path(tempfile.mkdtemp(prefix="raypipe-")))
    try:
        for name in (LOG, METRICS):
            if (destination / name).exists():
                (spool.local / name).write_bytes((destination / name).read())
        yield spool
    finally:
        spool.upload()
        shutil.rmtree(spool.local)
