import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raypipe import InputError
from raypipe.commands.prepare import check_source
from raypipe.dataset import blocks, gather, tiles
from raypipe.dataset.cache import Cache
from raypipe.hashing import hash_keys
from tests.helpers import FIRST_DAY, Prepared, assert_same_arrays, job_for, plain_job, sales_frame


def history_by_plain_loop(filled, values, past, version):
    seen = [t for t in past if t in values]
    if version == 1:
        return [filled[t] for t in past]
    history = []
    for time in past:
        before = [t for t in seen if t <= time]
        averaged = before[-max(time - before[-1], 1) :] if before else seen
        history.append(float(np.float32(np.mean([values[t] for t in averaged] or [0]))))
    return history


def windows_by_plain_loop(frame, job):
    """{split: {(id, origin): (history, horizon, weights)}}, straight from the definitions."""
    window, validation = job.window, job.validation
    horizon, found = window.max_prediction_length, {"training": {}, "validation": {}}
    for name, rows in frame.groupby("id"):
        values = dict(zip(rows.time, rows.y, strict=True))
        cutoff = (max(values) if validation.align == "series" else frame.time.max()) + 1 - validation.length
        if job.data.gaps == "zero":
            zeros = max(max(values) + 1 - min(values), window.max_encoder_length + horizon)
            end = max(values) if validation.align == "series" else min(max(values) + zeros, frame.time.max())
            values = {time: values.get(time, 0.0) for time in range(min(values), end + 1)}
        reach = range(1, 2 if job.data.gaps == "split" else window.max_encoder_length + 2)
        firsts, lasts = ([t for t in values if not any(t + way * n in values for n in reach)] for way in (-1, 1))
        runs = zip(firsts, lasts, strict=True)
        last_trained = max((time for time in values if time < cutoff), default=-99)
        for first, last in runs:
            filled = {t: values[max(seen for seen in values if seen <= t)] for t in range(first, last + 1)}
            for split, lowest, end in (("training", first, min(last, last_trained)), ("validation", cutoff, last)):
                for origin in range(
                    end - horizon + 1, max(lowest, first + window.min_encoder_length) - 1, -window.stride
                ):
                    past = range(max(first, origin - window.max_encoder_length), origin)
                    future = range(origin, origin + horizon)
                    found[split][name, origin] = (
                        history_by_plain_loop(filled, values, past, job.data.target_version),
                        [filled[t] for t in future],
                        [t in values for t in future],
                    )
    return found


@settings(max_examples=80)
@given(
    seed=st.integers(0, 999),
    lengths=st.tuples(st.integers(1, 4), st.integers(0, 3), st.integers(1, 3)),
    stride=st.integers(1, 4),
    held_out=st.sampled_from([0, 3, 7]),
    align=st.sampled_from(["calendar", "series"]),
    gaps=st.sampled_from(["mask", "zero", "split"]),
    block_bytes=st.sampled_from([100, 1000, 10**6]),
    task_values=st.sampled_from([60, 300, 10**6]),
    version=st.sampled_from([1, 2]),
)
def test_the_windows_are_those_of_a_plain_loop(
    tmp_path_factory, seed, lengths, stride, held_out, align, gaps, block_bytes, task_values, version
):
    random = np.random.default_rng(seed)
    times = [np.arange(70)] + [
        random.integers(30) + np.flatnonzero(random.random(size) > 0.15) for size in random.integers(1, 40, 6)
    ]
    frame = pd.concat(pd.DataFrame({"id": f"s{number}", "time": each}) for number, each in enumerate(times))
    frame["y"] = random.integers(1, 1000, len(frame))
    shortest, extra, horizon = lengths
    window = {
        "min_encoder_length": shortest,
        "max_encoder_length": shortest + extra,
        "max_prediction_length": horizon,
        "stride": stride,
    }
    validation = {"length": held_out, "align": align}
    job = plain_job(
        frame,
        tmp_path_factory.mktemp("loop"),
        {"gaps": gaps, "target_version": version},
        window=window,
        validation=validation,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", block_bytes)  # small blocks cut the long series
        patch.setattr(gather, "VALUES_PER_TASK", task_values)  # small tasks take them tile by tile
        patch.setattr(tiles, "TILE_STEPS", 8)
        prepared = Prepared(job)
    for split, expected in windows_by_plain_loop(frame, job).items():
        assert getattr(prepared.manifest.report, f"{split}_windows") == len(expected)
        without = frame.id.nunique() - len({name for name, _ in expected})
        assert getattr(prepared.manifest.report, f"series_without_{split}_windows") == without
        if expected:
            batch = prepared.windows(split)
            assert expected == {
                (name, batch["origin"][n]): (
                    batch["past_target"][n, : batch["past_length"][n]].tolist(),
                    batch["target"][n].tolist(),
                    batch["weight"][n].tolist(),
                )
                for n, (name,) in enumerate(prepared.keys(batch))
            }


@pytest.mark.parametrize(("files", "values_per_task"), [(1, 2500), (7, 4000), (40, 10**7)])
def test_files_row_order_and_buckets_change_no_bit(tmp_path, monkeypatch, files, values_per_task):
    monkeypatch.setattr(gather, "MAX_BATCHES_PER_FILE", 2)  # so that many buckets take two rounds
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4000)
    frame = sales_frame(range(20, 45))
    frame = frame[frame.date.dt.day % 3 == 0]  # so that filled gaps make a task take its bucket in pieces
    frame = pd.concat([frame, sales_frame([44] * 50, seed=1).assign(item=lambda rows: rows["item"] + 2)])
    first = Prepared(job_for(frame, tmp_path))
    monkeypatch.setattr(gather, "VALUES_PER_TASK", values_per_task)
    retyped = frame.astype({"item": "int16", "shop": "category"}).assign(date=frame.date.dt.date)
    second = Prepared(job_for(retyped, tmp_path, files, shuffle=1))
    assert len(first.manifest.blocks) > 4
    assert first.manifest == second.manifest
    assert_same_arrays(first.windows("training"), second.windows("training"))


@pytest.mark.parametrize("align", ["calendar", "series"])
@pytest.mark.parametrize("normalize", ["series", "window", "none"])
def test_held_out_values_reach_no_training_batch_scaler_or_vocabulary(tmp_path, normalize, align):
    frame = sales_frame((40, 33, 27, 40, 9, 5))
    frame = frame.drop(frame.index[(frame.shop == "shop-0") & frame.date.between("2024-02-02", "2024-02-03")])
    held_out = frame.date > frame.date.max() - pd.Timedelta(days=6)
    changed = frame.copy()
    changed.loc[held_out, ["sales", "visits", "price"]] = frame.loc[held_out, ["sales", "visits", "price"]] * 1000 + 7
    changed.loc[held_out, "weather"] = "hail"
    sections = {"data": {"normalize": normalize}, "validation": {"length": 6, "align": align}}
    first, second = (Prepared(job_for(each, tmp_path, **sections)) for each in (frame, changed))
    assert_same_arrays(first.windows("training"), second.windows("training"))
    assert first.cache.encoders().to_json() == second.cache.encoders().to_json()
    assert first.series == second.series
    assert not np.array_equal(first.windows("validation")["target"], second.windows("validation")["target"])


def test_encoders_are_those_of_the_training_rows_of_all_files(tmp_path, monkeypatch):
    monkeypatch.setattr(gather, "VALUES_PER_TASK", 500)
    frame = sales_frame()
    prepared = Prepared(job_for(frame, tmp_path, validation={"start": "2024-02-03"}))
    training, encoders = frame[frame.date < "2024-02-03"], prepared.cache.encoders()
    for column in ("area", "price", "visits"):
        assert encoders.scalers[column] == pytest.approx((training[column].mean(), training[column].std(ddof=0)))
    assert encoders.vocabularies["promotion"].to_pylist() == ["flyer", "none", "tv"]
    means = training.groupby(["shop", "item"]).sales.mean()
    for series in prepared.series.to_pylist():
        assert series["center"] == pytest.approx(means[series["label:shop"], int(series["label:item"])])


@pytest.mark.parametrize(("policy", "merged"), [("sum", 104), ("mean", 52)])
def test_duplicates_are_merged_on_request(tmp_path, policy, merged):
    frame = pd.DataFrame({"id": "a", "time": [*range(7), 4], "y": [*range(7), 100]})
    prepared = Prepared(plain_job(frame, tmp_path, {"duplicates": policy}, validation={"length": 0}))
    assert prepared.windows("training")["target"].tolist() == [[merged, 5, 6]]
    assert prepared.manifest.report.duplicate_rows == 1


def test_missing_inputs_are_carried_forward_and_counted(tmp_path):
    columns = {"x": [np.nan, 1, np.inf, 3, 3, 3, 3], "holiday": ["a", None, "b", None, None, None, None]}
    frame = pd.DataFrame({"id": "a", "time": range(7), "y": 1.0, **columns})
    data = {"time_varying_known_reals": ["x"], "time_varying_known_categoricals": ["holiday"]}
    prepared = Prepared(plain_job(frame, tmp_path, data, validation={"length": 0}))
    batch, (mean, deviation) = prepared.windows("training"), prepared.cache.encoders().scalers["x"]
    np.testing.assert_allclose(batch["past_real"][0, :4, 0] * deviation + mean, [mean, 1, 1, 3], rtol=1e-6)
    assert batch["past_cat"][0, :4, 0].tolist() == [1, 0, 2, 0]  # an empty label is "none", not the last one
    assert prepared.manifest.report.missing_values == 2


def with_value(column, value):
    def change(frame):
        frame.loc[5, column] = value
        return frame

    return change


@pytest.mark.parametrize(
    ("change", "sections", "message"),
    [
        (lambda frame: pd.concat([frame, frame[5:6]]), {}, r"several rows .*shop='shop-0', item='10'\) at 2024-01-06"),
        (lambda frame: frame.drop(5), {"data": {"gaps": "error"}}, "at 2024-01-06 has no 'sales'"),
        (with_value("area", 7.0), {}, "static column 'area' is both"),
        (with_value("region", "east"), {}, "static column 'region' is both .*'east'"),
        (with_value("shop", None), {"data": {"reading_version": 2}}, "empty 'shop'"),
        (lambda frame: with_value("shop", None)(with_value("item", None)(frame)), {}, "empty 'shop'"),
        (with_value("importance", -1.0), {}, "weight 'importance' .* is -1"),
        (with_value("sales", -2.0), {"data": {"transformation": "softplus"}}, "is -2 .* softplus cannot"),
        (with_value("date", FIRST_DAY + pd.Timedelta(seconds=1)), {}, "Leave a stray time out"),
        (lambda frame: frame.assign(sales=np.nan), {}, "empty in every row"),
        (lambda frame: frame.assign(date=frame.price > 2), {}, "needs dates, timestamps or integers"),
        (
            lambda frame: frame,
            {"window": {"min_encoder_length": 35, "max_encoder_length": 35}},
            "needs 38 .* longest series has 37",
        ),
        (lambda frame: frame, {"validation": {"start": "2030-01-01"}}, "No series has a validation window"),
    ],
)
def test_wrong_data_is_explained_and_leaves_no_cache(tmp_path, change, sections, message):
    job = job_for(change(sales_frame()), tmp_path, **sections)
    with pytest.raises(InputError, match=message):
        Prepared(job)
    assert {path.name for path in (tmp_path / "runs").rglob("*") if path.is_file()} <= {"origin.json"}


def test_a_truncated_file_is_named(tmp_path):
    job = job_for(sales_frame(), tmp_path)
    os.truncate(Path(job.data.path) / "part-1.parquet", 100)
    with pytest.raises(InputError, match=r"Cannot read .*part-1\.parquet"):
        check_source(job)


def test_a_cache_is_used_only_while_it_is_whole_and_current(tmp_path):
    prepared = Prepared(job := job_for(sales_frame(), tmp_path))
    faster = job.model_copy(update={"train": job.train.model_copy(update={"batch_size": 99})})
    assert Cache.of(faster, check_source(faster)).manifest() == prepared.manifest
    sales_frame(seed=1)[:9].to_parquet(Path(job.data.path) / "part-0.parquet")
    assert Cache.of(job, check_source(job)).manifest() is None
    prepared.cache.block_file(prepared.manifest.blocks[0].name).remove()
    assert prepared.cache.manifest() is None


def test_key_hashes_never_change():
    hashes = hash_keys([pa.array(["shop-0", "Zürich"]), pa.array(["10", ""])], rows=2)
    assert hashes.tolist() == [12979036362165148341, 15517536392622447554]
