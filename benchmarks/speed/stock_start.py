"""A minimal Ray Train and Lightning script: python benchmarks/speed/stock_start.py FOLDER WORKERS ray-data|no-data

It writes the time of its first step to FOLDER/first_step.
"""

import sys
import time
from pathlib import Path

import lightning
import ray
import torch
from ray.train import RunConfig, ScalingConfig
from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment, prepare_trainer
from ray.train.torch import TorchTrainer

folder, workers, with_data = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "ray-data"


class Line(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch: dict) -> torch.Tensor:
        return self.layer(batch["sales"][:, None].float()).square().mean()

    def on_train_batch_end(self, *_) -> None:
        (folder / "first_step").write_text(str(time.time()))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


def loop() -> None:
    batches = torch.utils.data.DataLoader([{"sales": 1.0}] * 128, 64)
    if with_data:
        batches = ray.train.get_dataset_shard("train").iter_torch_batches(batch_size=64)
    trainer = lightning.Trainer(
        max_steps=1,
        accelerator="cpu",
        strategy=RayDDPStrategy(),
        plugins=[RayLightningEnvironment()],
        logger=False,
        enable_checkpointing=False,
    )
    prepare_trainer(trainer).fit(Line(), batches)


ray.init(address="local", num_cpus=workers + 2, include_dashboard=False)  # Ray Data needs CPUs of its own
TorchTrainer(
    loop,
    scaling_config=ScalingConfig(num_workers=workers),
    run_config=RunConfig(storage_path=str(folder / "stock")),
    datasets={"train": ray.data.read_parquet(str(folder / "data"), columns=["sales"])} if with_data else None,
).fit()
