"""The network and xgboost on market data, beside training in memory: python benchmarks/tables.py [MILLIONS [KIND]]

20 million rows need 30 GB in TMPDIR. With a GPU it gives that memory too: compare two sizes.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from examples import example, make_data
from meter import RAYPIPE_ON_RAY, measure, summary_of
from tables_in_memory import BATCH, HELD_OUT_DAYS

ROWS_A_DAY, ROUNDS = 20_000, 20


def show(name: str, command: list) -> str:
    on_gpu: list[int] = []

    def watch(_: int) -> None:
        if shutil.which("nvidia-smi"):
            query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
            on_gpu.append(max(map(int, subprocess.check_output(query).split())))

    result = measure(command, watch=watch)
    notes = f"{max(on_gpu)} MiB on a GPU" if on_gpu else result.stopped
    print(f"{name:24} {result.peak / 1e9:5.2f} GB {result.seconds:5.0f} s {notes}", flush=True)
    return result.last_line


def compare(folder: Path, days: int, kind: str, steps: int, *overrides: str) -> None:
    job = example(kind, folder, "data.start=null", f"validation={{length: {HELD_OUT_DAYS}}}", *overrides)
    show(f"{kind}: prepare", [*RAYPIPE_ON_RAY, "prepare", *job])
    show(f"{kind}: train", [*RAYPIPE_ON_RAY, "train", *job, f"train.max_steps={steps}"])
    summary = summary_of(folder / "runs" / kind)
    keys = ("best_val_loss", "val_r2", "windows_seen", "windows_per_second", "data_wait_fraction", "restored_bytes")
    print({key: summary[key] for key in keys}, flush=True)
    show(f"{kind}: predict", [*RAYPIPE_ON_RAY, "predict", folder / "runs" / kind])
    measure([*RAYPIPE_ON_RAY, "cache", "clear", folder / "runs"])
    peer = [sys.executable, Path(__file__).with_name("tables_in_memory.py"), kind, folder / "data", days, steps]
    print(show(f"{kind}: in memory", peer), flush=True)


if __name__ == "__main__":
    days = int(sys.argv[1] if sys.argv[1:] else 20) * 1_000_000 // ROWS_A_DAY
    with tempfile.TemporaryDirectory() as name:
        make_data.write_market(Path(name, "data"), days, rows=ROWS_A_DAY)
        an_epoch = -(-(days - HELD_OUT_DAYS) * ROWS_A_DAY // BATCH)
        kinds = {"mlp": (an_epoch, f"train.batch_size={BATCH}"), "xgboost": (ROUNDS, "train.learning_rate=0.3")}
        for kind in sys.argv[2:] or kinds:
            compare(Path(name), days, kind, *kinds[kind])
