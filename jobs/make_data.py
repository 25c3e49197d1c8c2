"""Made-up data for the example jobs: python jobs/make_data.py [sensors|market|market-zarr ...] [--size N]

It goes to example-data/. The size is the number of files for the sensors, and of days for the market.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def sensor_file(number: int, columns: int = 10, longest: int = 5000) -> pa.Table:
    """Columns of different lengths, padded with nulls: two rhythms, a drift and noise, at any level."""
    random, time, found = np.random.default_rng(number), np.arange(longest), {}
    for column in range(columns):
        periods, phases = random.uniform([10, 60], [40, 200]), random.uniform(0, 2 * np.pi, 2)
        signal = np.sin(2 * np.pi * time[:, None] / periods + phases) @ random.uniform(0.5, 2, 2)
        signal += random.normal(0, 0.02, longest).cumsum() + random.normal(0, 0.1, longest)
        values = (random.uniform(-50, 50) + 10 ** random.uniform(-1, 2) * signal).astype(np.float32)
        found[f"sensor_{column}"] = pa.array(values, mask=time >= random.integers(longest // 2, longest))
    return pa.table(found)


def market_day(day: int, rows: int = 2000, features: int = 80) -> pa.Table:
    """Noisy responders that bend with a few of the features, of which 1% are missing or infinite."""
    random = np.random.default_rng(day)
    x = random.standard_normal((features, rows), np.float32)
    signals = [np.tanh(x[0]) + 0.5 * x[1] * x[2] + 0.1 * x[10:20].sum(axis=0), np.abs(x[3]) - 0.5 * x[4]]
    x[random.random(x.shape, np.float32) < 0.01] = np.nan
    x[5, random.random(rows) < 0.001] = np.inf
    return pa.table(
        {
            "date_id": np.full(rows, day, np.int16),
            "symbol_id": np.arange(rows, dtype=np.int32),
            "weight": random.uniform(0.2, 3, rows).astype(np.float32),
            **{f"feature_{number:02d}": values for number, values in enumerate(x)},
            **{
                f"responder_{n}": (each + random.normal(0, 1, rows)).astype(np.float32)
                for n, each in enumerate(signals)
            },
        }
    )


def write_sensors(folder: Path, files: int = 4, **shape: int) -> None:
    folder.mkdir(parents=True)
    for number in range(files):
        pq.write_table(sensor_file(number, **shape), folder / f"machine-{number:04d}.parquet")


def write_market(folder: Path, days: int = 50, **shape: int) -> None:
    """Ten days a Hive partition."""
    for first in range(0, days, 10):
        (partition := folder / f"partition_id={first // 10}").mkdir(parents=True)
        table = pa.concat_tables(market_day(day, **shape) for day in range(first, min(first + 10, days)))
        pq.write_table(table, partition / "part-0.parquet", use_dictionary=False)


def write_market_zarr(folder: Path, days: int = 50, **shape: int) -> None:
    """One structured array, with a record for each row."""
    import zarr

    records = market_day(0, **shape).to_pandas().to_records(index=False)
    kind = np.dtype(records.dtype.descr)
    array = zarr.create_array(folder, shape=(0,), dtype=kind, chunks=(10_000,), zarr_format=2)
    for day in range(days):
        array.append(np.asarray(market_day(day, **shape).to_pandas().to_records(index=False), kind))


if __name__ == "__main__":
    writers = {"sensors": write_sensors, "market": write_market, "market-zarr": write_market_zarr}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(writers))
    parser.add_argument("--size", type=int)
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in writers:
            parser.error(f"there is no {name!r}. Choose from {', '.join(writers)}.")
        if (folder := Path("example-data", name)).exists():
            print(f"Keeping {folder}. Delete it to have it made anew.")
            continue
        writers[name](folder, *filter(None, [arguments.size]))
        print(f"Wrote {folder}.")
