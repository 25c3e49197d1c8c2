"""Running a command while measuring its memory. Linux only, on an otherwise idle machine.

Memory is the summed PSS of the command's processes without shared memory, plus the machine's growth in shared
memory. That counts the object store once, whether or not a process has its pages mapped.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

RAYPIPE = [sys.executable, "-m", "raypipe"]
RAYPIPE_ON_RAY = ["env", "RAY_ADDRESS=local", *RAYPIPE]  # also for small data, so that all sizes take the same path


def _sizes(file: str) -> dict[str, int]:
    return {name: 1024 * int(size) for name, size in re.findall(r"(\w+): +(\d+) kB", Path(file).read_text())}


def memory_sizes(pid: int) -> dict[str, int]:
    """A process's bytes, by the kernel's names for them. A process that has ended has none."""
    try:
        return _sizes(f"/proc/{pid}/smaps_rollup")
    except OSError:
        return {}


def own_memory(pid: int) -> int:
    """PSS without shared memory."""
    sizes = memory_sizes(pid)
    return sizes.get("Pss", 0) - sizes.get("Pss_Shmem", 0)


@dataclass
class Measured:
    seconds: float = 0.0
    peak: int = 0
    stopped: str = ""  # the limit that ended it
    last_line: str = ""


def measure(
    command: list, most_bytes: float = 20e9, most_seconds: float = 3600, watch: Callable[[int], None] = lambda _: None
) -> Measured:
    """`watch` gets each reading."""
    result, shared, began = Measured(), _sizes("/proc/meminfo")["Shmem"], time.monotonic()
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen([*map(str, command)], stdout=log, stderr=log) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
                memory = sum(own_memory(each.pid) for each in family) + _sizes("/proc/meminfo")["Shmem"] - shared
                result.peak = max(result.peak, memory)
                watch(memory)
                if memory > most_bytes or time.monotonic() - began > most_seconds:
                    result.stopped = "memory" if memory > most_bytes else "time"
                    for each in family:
                        each.kill()
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
        result.seconds = time.monotonic() - began
        log.seek(0)
        if process.returncode and not result.stopped:
            raise RuntimeError(f"{command} failed:\n{log.read()}")
        result.last_line = log.read().strip().rpartition("\n")[2]
    return result


def summary_of(run: Path) -> dict:
    with suppress(FileNotFoundError):
        return json.loads((run / "summary.json").read_text())
    return {"steps": 0, "workers": [], "activity": None}
