"""Training N-HiTS in raypipe and in pytorch-forecasting: python benchmarks/speed/nhits.py [HIDDEN_SIZE ...]

Run it on an idle machine. Each side gets all of its cores, split in each way that could suit it. Both train the same
network on the same data, with the same batch, optimizer, clipping and quantile loss.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
import yaml
from compare import SPLITS, WITH_LOADER, peer, shown, train
from workload import paces, write_workload

HIDDEN_SIZES = (64, 512)  # a small network, and the default of both sides
OUR_STEPS, STOCK_STEPS = 205, 55  # ours are more, since it averages its weights only from step 100


def compare(folder: Path, hidden_sizes: list[int]) -> None:
    job = write_workload(folder, series=200, days=400)
    model = {"kind": "nhits", "loss_scale": "units", "add_target_scales": False}  # as in pytorch-forecasting
    settings = yaml.safe_load(job.read_text()) | {"model": model}
    settings["data"]["season"] = None  # which would add inputs
    settings["train"]["max_steps"] = OUR_STEPS
    settings["validation"] = {"keep": "best"}
    job.write_text(yaml.safe_dump(settings))
    for hidden in hidden_sizes:
        print(f"Training N-HiTS at hidden size {hidden}, in windows/s", flush=True)
        ours, stock = [], []
        for split in SPLITS:
            scale = f"scale.workers={split['ranks']}", f"scale.cpus_per_worker={split['threads']}"
            metrics = pd.read_csv(train(job, f"model.hidden_size={hidden}", *scale) / "metrics.csv")
            ours.append(shown(f"raypipe {split}", paces(metrics.time.tolist())))
        for split in [*SPLITS, WITH_LOADER]:
            trial = peer("pytorch_forecasting", folder, kind="nhits", hidden=hidden, steps=STOCK_STEPS, **split)
            stock.append(shown(f"pytorch_forecasting {split}", trial["paces"]))
        print(f"  raypipe's fastest over pytorch-forecasting's fastest: {max(ours) / max(stock):.1f}x")
        print(f"  That is {peer('share_of_peak', folder, kind='nhits', hidden=hidden, pace=max(ours))['text']}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        compare(Path(temporary), [int(size) for size in sys.argv[1:] or HIDDEN_SIZES])
