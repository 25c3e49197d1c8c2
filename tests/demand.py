"""Made-up demand with a known mean, and quick runs on it in this process."""

import numpy as np
import pandas as pd

import raypipe

START = pd.Timestamp("2024-01-01")
HORIZON = 7
WEEK = np.array([0.8, 0.8, 0.9, 1.0, 1.1, 1.3, 1.1])


def shop_sales(items=12, days=140, seed=0, shock=0.0):
    """Poisson sales in 4 shops, which fall with the price. Each shop has a daily `shock` that all its items share."""
    random = np.random.default_rng(seed)
    shop, item, day = (each.ravel() for each in np.indices((4, items, days)))
    price = random.choice([0.7, 1.0, 1.0, 1.3], len(day))
    rate = np.array([0.15, 0.6, 4.0])[item % 3] * WEEK[day % 7] * price**-1.5
    shocks = np.exp(shock * random.normal(size=(4, days)) - shock**2 / 2)
    columns = {
        "shop": shop,
        "item": [f"item-{number}" for number in item],
        "family": np.array(["slow", "steady", "fast"])[item % 3],
        "date": START + pd.to_timedelta(day, "D"),
        "price": price,
        "rate": rate,
        "sales": random.poisson(rate * shocks[shop, day]).astype(float),
    }
    return pd.DataFrame(columns)


def families(**sales):
    """Items in one shop. Each keyword names a family, and has its sales as [item, day]."""
    frames = [
        pd.DataFrame({"shop": 0, "item": f"{family}-{n}", "family": family, "sales": np.asarray(values, float)})
        for family, items in sales.items()
        for n, values in enumerate(items)
    ]
    return pd.concat(
        [frame.assign(date=pd.date_range(START, periods=len(frame))) for frame in frames], ignore_index=True
    )


def day(number):
    return str((START + pd.Timedelta(days=number)).date())


def demand_job(frame, folder, name="run", **sections):
    """It holds out days 112 to 118, and leaves the rest for tests."""
    folder.mkdir(exist_ok=True)
    frame.to_parquet(folder / f"{name}.parquet", index=False)
    settings = {
        "data": {
            "path": folder / f"{name}.parquet",
            "time": "date",
            "target": "sales",
            "group_ids": ["shop", "item"],
            "end": day(118),
        },
        "window": {"max_encoder_length": 28, "max_prediction_length": HORIZON},
        "model": {"hidden_size": 8, "attention_head_size": 1},
        "train": {"max_steps": 150, "batch_size": 64, "learning_rate": 0.01},
        "scale": {"workers": 0, "cpus_per_worker": 1},
    }
    if sections.get("model", {}).get("kind") == "xgboost":
        settings["model"] = {}
    if sections.get("model", {}).get("kind") == "patch":
        settings["model"] = {"patch_length": 7, "hidden_size": 8, "layers": 1, "heads": 1}
    for section, values in sections.items():
        settings[section] = settings.get(section, {}) | values
    return raypipe.Job(name=name, storage=folder / "runs", **settings)


def train_on(frame, folder, name="run", **sections):
    return raypipe.train(demand_job(frame, folder, name, **sections), verbose=False)


def forecast(run, frame=None, origin=119, **options):
    """From the run's own data or from `frame`, sorted, with the dates as pandas has them."""
    if frame is not None:
        options["data"] = f"{run.path}-input.parquet"
        frame.to_parquet(options["data"], index=False)
    rows = run.predict(origin=None if origin is None else day(origin), verbose=False, **options).to_pandas()
    return rows.sort_values(list(rows.loc[:, :"date"]), ignore_index=True)
