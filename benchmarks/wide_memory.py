"""Peak memory of the patch model and a module of one's own as wide data grows: python benchmarks/wide_memory.py"""

import tempfile
from pathlib import Path

from examples import example, make_data
from meter import RAYPIPE_ON_RAY, measure, summary_of

if __name__ == "__main__":
    for files in (10, 100):  # of a million values each
        with tempfile.TemporaryDirectory() as name:
            make_data.write_sensors(Path(name, "data"), files, columns=50, longest=26_667)
            for kind in ("patch", "own_module"):
                job = example(kind, Path(name), "train.max_steps=100", "validation.length=null", "scale.workers=2")
                commands = {"prepare": job, "train": job, "predict": [run := Path(name, "runs", kind)]}
                peaks = [
                    f"{verb} {measure([*RAYPIPE_ON_RAY, verb, *rest]).peak / 1e9:.2f} GB"
                    for verb, rest in commands.items()
                ]
                print(f"{summary_of(run)['data']['rows']:,} values, {kind}: {', '.join(peaks)}", flush=True)
