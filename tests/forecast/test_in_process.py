"""`Run.forecast`, against `predict`."""

import json
import pickle
import runpy
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import raypipe
from raypipe import InputError
from tests.business import Case, series_at
from tests.helpers import job_for, sales_frame
from tests.released.store import ORIGIN
from tests.released.test_runs import NAMES, copy_of_run

FRAME = sales_frame()
ORIGIN_OF_SALES = "2024-02-01"
SERVE = Path(__file__).parents[2] / "jobs/serve.py"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    job = job_for(FRAME, tmp_path_factory.mktemp("run"), scale={"workers": 0}, train={"max_steps": 2})
    return raypipe.train(job, verbose=False)


def one_series(number):
    return FRAME[FRAME.area == 100 + number]


@pytest.mark.parametrize("name", NAMES)
def test_it_gives_what_predict_does_for_every_kind_and_layout(tmp_path, name):
    run = copy_of_run(name, tmp_path)
    origin = None if run.job.data.layout == "table" else ORIGIN
    expected = run.predict(origin=origin, verbose=False).to_pandas()
    pd.testing.assert_frame_equal(run.forecast(pd.read_parquet(run.job.data.path), origin), expected)


def test_so_it_does_with_options_and_in_other_frames(run):
    with pytest.raises(InputError, match="evaluate RUN --calibrate"):
        run.forecast(FRAME, ORIGIN_OF_SALES, calibrate=True)
    options = {"origin": ORIGIN_OF_SALES, "calibrate": True, "what_if": "price*=2", "verbose": False}
    expected = run.predict(**options).to_pandas()
    pd.testing.assert_frame_equal(run.forecast(pl.from_pandas(FRAME), **options), expected)
    as_json = pd.DataFrame(json.loads(FRAME.to_json(orient="records", date_format="iso", double_precision=15)))
    pd.testing.assert_frame_equal(run.forecast(as_json, **options), expected)


def test_side_tables_are_read_only_if_the_frame_lacks_a_column(tmp_path):
    days = pd.date_range("2024-01-01", periods=34)
    sales, prices = series_at(days[:30]), series_at(days).rename(columns={"y": "price"})
    files = {"data/a.parquet": sales, "prices.parquet": prices}
    case = Case(tmp_path, files, join="{}/prices.parquet", time_varying_known_reals=["price"])
    expected = case.forecast(sales.query("id == 'b'"))[0]
    run = raypipe.Run(case.save_untrained_model().root.path)
    pd.testing.assert_frame_equal(run.forecast(sales.query("id == 'b'")), expected)
    (case.folder / "prices.parquet").unlink()
    pd.testing.assert_frame_equal(run.forecast(prices.merge(sales, how="left").query("id == 'b'")), expected)


def test_threads_share_one_loaded_model_which_needs_its_files_no_more(run, tmp_path):
    copy = raypipe.Run(shutil.copytree(run, tmp_path / "copy"))
    expected = [run.forecast(one_series(number), ORIGIN_OF_SALES) for number in range(6)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda call: copy.forecast(one_series(call % 6), ORIGIN_OF_SALES), range(48)))
    assert all(result.equals(expected[call % 6]) for call, result in enumerate(results))
    assert pickle.loads(pickle.dumps(copy)).forecast(one_series(0), ORIGIN_OF_SALES).equals(expected[0])
    shutil.rmtree(copy)
    assert copy.forecast(one_series(0), ORIGIN_OF_SALES).equals(expected[0])


def test_it_imports_no_ray_and_writes_no_file(run, tmp_path):
    program = f"""
import sys, pandas, raypipe
run, frame = raypipe.Run({run.path!r}), pandas.read_parquet({run.job.data.path!r})
run.forecast(frame, {ORIGIN_OF_SALES!r})
print(sorted(name for name in sys.modules if name.partition(".")[0] == "ray"))
"""
    folder = Path(run).parents[1]
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    printed = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=300)
    assert printed.splitlines()[-1] == "[]" and {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.drop(columns="price"), "the frame has no column 'price'"),
        (FRAME.assign(price="cheap"), "'price' in the frame has 'cheap'"),
        (FRAME.assign(sales=np.nan), "empty in every row"),
        (pd.concat([FRAME, FRAME[:1]]), "several rows"),
        (FRAME[FRAME.date > "2024-01-30"], "No series can be forecast"),
        (FRAME[:0], "no rows"),
        ("sales.parquet", "is a str"),
    ],
)
def test_a_wrong_frame_is_explained(run, frame, message):
    with pytest.raises(InputError, match=message):
        run.forecast(frame, ORIGIN_OF_SALES)


def test_a_skipped_series_is_warned_of(run, caplog):
    forecasts = run.forecast(pd.concat([one_series(0), one_series(1)[-10:]]), ORIGIN_OF_SALES)
    assert len(forecasts) == 3 and "1 series have no forecast" in caplog.text and "item='11'" in caplog.text


def body(frame):
    rows = json.loads(frame.to_json(orient="records", date_format="iso", double_precision=15))
    return json.dumps({"rows": rows, "origin": ORIGIN_OF_SALES}).encode()


BODIES = [body(one_series(number)) for number in (0, 3, 0)] + [body(one_series(3).assign(item=12, sales=np.nan))]


def test_the_service_shares_a_call_and_answers_each_request_as_if_it_were_alone(run, monkeypatch):
    example = runpy.run_path(SERVE)
    forecaster, calls = example["Forecaster"](run.path), []
    queries = list(map(example["parse"], BODIES))
    expected = [run.forecast(query.frame, query.origin) for query in queries[:3]]
    forecast = forecaster.run.forecast
    monkeypatch.setattr(forecaster.run, "forecast", lambda *given, **more: calls.append(1) or forecast(*given, **more))
    *answers, error = forecaster.answer(queries)
    for answer, alone in zip(answers, expected, strict=True):
        pd.testing.assert_frame_equal(answer, alone, rtol=1e-5)
    assert "empty in every row" in str(error) and len(calls) == 3


@pytest.mark.slow
def test_the_service_over_http(run, shared_cluster, monkeypatch):
    from ray import serve

    def post(content):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/", content, timeout=120) as response:
                return response.status, json.load(response), int(response.headers["x-batch-size"])
        except urllib.error.HTTPError as error:
            return error.code, json.load(error), 0

    monkeypatch.setenv("RUN", run.path)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    try:
        serve.run(runpy.run_path(SERVE, run_name="__main__")["app"])
        with ThreadPoolExecutor(12) as pool:
            *good, no_target, no_json, no_rows = pool.map(post, [*BODIES[:3] * 3, BODIES[3], b"{", b"[]"])
    finally:
        serve.shutdown()
    expected = run.forecast(one_series(0), ORIGIN_OF_SALES).prediction
    assert {status for status, _, _ in good} == {200} and max(size for _, _, size in good) > 1
    np.testing.assert_allclose([row["prediction"] for row in good[0][1]["rows"]], expected, 1e-5)
    assert (no_target[0], no_json[0], no_rows[0]) == (422, 400, 400) and "empty in every row" in no_target[1]["error"]
