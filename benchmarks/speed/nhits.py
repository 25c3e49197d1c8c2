"""Training N-HiTS in raypipe and in pytorch-forecasting: python benchmarks/speed/nhits.py [HIDDEN_SIZE ...]

Run it on an idle machine. Each side gets all of its cores, split in each way that could suit it. Both train the same
network on the same data, with the same batch, optimizer, clipping and quantile loss.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import pandas as pd
import yaml
from compare import CORES, SPLITS, run, shown, train
from workload import BATCH, HISTORY, HORIZON, IDS, LABELS, ROLES, paces, write_workload

HIDDEN_SIZES = (64, 512)  # a small network, and the default of both sides
OUR_STEPS, STOCK_STEPS = 205, 55  # ours are more, since it averages its weights only from step 100


def train_stock(data: str, hidden: int, ranks: int, threads: int, loaders: int = 0) -> list[float]:
    import lightning.pytorch as lightning
    import torch
    from peers import _trainer_settings
    from pytorch_forecasting import GroupNormalizer, NHiTS, QuantileLoss, TimeSeriesDataSet

    torch.set_num_threads(threads)
    torch.manual_seed(0)
    frame, step_ends = pd.read_parquet(data, read_dictionary=LABELS), []
    training = TimeSeriesDataSet(
        frame[frame.day <= frame.day.max() - HORIZON],
        time_idx="day",
        target="sales",
        group_ids=IDS,
        max_encoder_length=HISTORY,
        max_prediction_length=HORIZON,
        target_normalizer=GroupNormalizer(groups=IDS),
        **ROLES,
    )
    model = NHiTS.from_dataset(
        training,
        hidden_size=hidden,
        loss=QuantileLoss(),
        optimizer="adam",
        weight_decay=0,
        logging_metrics=torch.nn.ModuleList(),
    )
    trainer = lightning.Trainer(**_trainer_settings("lightning.pytorch", ranks, STOCK_STEPS, step_ends))
    trainer.fit(model, training.to_dataloader(batch_size=BATCH // ranks, num_workers=loaders))
    if not trainer.is_global_zero:
        sys.exit()
    return paces(step_ends)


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
        for split in [*SPLITS, {"ranks": 1, "threads": max(CORES - 1, 1), "loaders": 1}]:
            output = run(__file__, "stock", json.dumps({"data": str(folder / "data"), "hidden": hidden} | split))
            stock.append(shown(f"pytorch_forecasting {split}", json.loads(output.splitlines()[-1])))
        print(f"  raypipe's fastest over pytorch-forecasting's fastest: {max(ours) / max(stock):.1f}x")


if __name__ == "__main__":
    if sys.argv[1:2] == ["stock"]:
        warnings.simplefilter("ignore")
        print(f"\n{json.dumps(train_stock(**json.loads(sys.argv[2])))}", flush=True)
    else:
        with tempfile.TemporaryDirectory() as temporary:
            compare(Path(temporary), [int(size) for size in sys.argv[1:] or HIDDEN_SIZES])
