"""`track.mlflow`. The quick tests use MLflow's file store, and the slow ones a real server."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import mlflow
import pandas as pd
import psutil
import pytest
import yaml

import raypipe
from raypipe.cluster.local import free_port
from raypipe.job.stored import stored_settings
from tests.helpers import job_for, sales_frame
from tests.processes import own_environment, wait_for
from tests.storage.emulators import is_listening
from tests.tables import market_frame
from tests.tracking.own_code import NewModule, Terminate, entry, job_in, metrics_of

MLFLOW = Path(sys.prefix) / "mlflow-server/bin/mlflow"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not MLFLOW.exists():
        pytest.skip("MLflow's server is not installed. `make test-all` installs it.")
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    command = [MLFLOW, "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
    environment = own_environment(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", PYTHONPATH="")
    with psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: process.poll() is not None or is_listening(port), "MLflow to listen", timeout=400)
            assert process.poll() is None, "MLflow's server ended at once"
            yield f"http://127.0.0.1:{port}"
        finally:
            for each in [*process.children(recursive=True), process]:
                each.kill()


@pytest.fixture(params=["files", pytest.param("server", marks=pytest.mark.slow)])
def uri(request, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    uri = request.getfixturevalue("server") if request.param == "server" else (tmp_path / "mlruns").as_uri()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return uri


def tracked(run):
    (run_id,) = json.loads(Path(run, "tracking.json").read_text())["mlflow"].values()
    return mlflow.MlflowClient().get_run(run_id)


def history(run, name):
    metrics = mlflow.MlflowClient().get_metric_history(tracked(run).info.run_id, name)
    return sorted((metric.step, metric.value) for metric in metrics)


def assert_has_the_metrics(run, *names):
    for name in names:
        known = metrics_of(run).dropna(subset=name)
        assert history(run, name) == list(zip(known.step, map(pytest.approx, known[name]), strict=True))


def assert_has_the_model(run, frame):
    model = mlflow.pyfunc.load_model(f"runs:/{tracked(run).info.run_id}/model")
    pd.testing.assert_frame_equal(model.predict(frame), raypipe.Run(run).forecast(frame))


def test_a_resumed_run_continues_its_mlflow_run(tmp_path, uri):
    def job(steps):
        train = {"callbacks": entry(Terminate, step=5)}
        return job_in(tmp_path, steps, train, model={"kind": NewModule}, track={"mlflow": uri, "experiment": "sales"})

    with pytest.raises(KeyboardInterrupt):
        raypipe.train(job(8))
    run = raypipe.Run(tmp_path / "runs/test")
    first = tracked(run).info
    assert (first.status, first.run_name) == ("KILLED", "test")
    for steps in (8, 12):
        raypipe.train(job(steps))
        assert_has_the_model(run, market_frame(days=1))
    info, data = tracked(run).info, tracked(run).data
    assert (info.run_id, info.status) == (first.run_id, "FINISHED")
    assert mlflow.MlflowClient().get_experiment(info.experiment_id).name == "sales"
    assert (data.params["train.max_steps"], data.tags["raypipe.changed.train.max_steps"]) == ("8", "12")
    assert_has_the_metrics(run, "train_loss", "val_loss", "val_mean", "rows")
    assert len(history(run, "_late_ odd/_")) == 10 and mlflow.active_run() is None


def test_a_finished_run_is_sent_whole_and_then_its_report(tmp_path, uri):
    raypipe.train(job_in(tmp_path))
    run = raypipe.train(job_in(tmp_path, track={"mlflow": True}))
    assert_has_the_metrics(run, "train_loss", "val_loss")
    page = Path(run.report())
    copy = mlflow.MlflowClient().download_artifacts(tracked(run).info.run_id, "report.html", str(tmp_path))
    assert Path(copy).read_bytes() == page.read_bytes()
    scores = json.loads(Path(run, "evaluation.json").read_text())["targets"]["y"]
    assert tracked(run).data.metrics["evaluation.y.model.mae"] == scores["model"]["mae"]

    deleted = tracked(run).info.run_id
    mlflow.MlflowClient().delete_run(deleted)
    assert tracked(raypipe.train(run.job)).info.run_id != deleted
    assert_has_the_metrics(run, "train_loss")


def test_the_model_of_a_refitted_run_of_series_is_the_refitted_one(tmp_path, uri):
    frame, train = sales_frame(), {"max_steps": 2, "refit": True}
    job = job_for(frame, tmp_path, train=train, scale={"workers": 0}, track={"mlflow": True})
    data = {key: getattr(job.data, key) for key in ("path", "time", "target", "group_ids")}
    sections = job.model_dump(include={"storage", "window", "train", "scale", "track"})
    job = raypipe.Job(**sections, data=data, model={"kind": "patch"})  # which compiles no kernels
    run = raypipe.train(job)
    assert tracked(Path(run, "refit")).info.run_name == f"{job.name}/refit"
    is_last = frame.groupby(job.data.group_ids)[job.data.time].rank(ascending=False) <= job.window.max_prediction_length
    assert_has_the_model(run, frame.assign(**{job.data.targets[0]: frame[job.data.targets[0]].mask(is_last)}))
    run.report()
    assert "evaluation.model.mae" in tracked(run).data.metrics


@pytest.mark.parametrize(("listens", "message"), [(False, "lacks part of this run"), (True, "has not answered")])
def test_a_server_that_is_down_or_hangs_only_warns(tmp_path, caplog, listens, message):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        track = {"mlflow": f"http://me:hush@127.0.0.1:{port.getsockname()[1]}", "timeout": "0.5s" if listens else "60s"}
        run = raypipe.train(job_in(tmp_path, track=track))
    assert run.summary["status"] == "finished" and message in caplog.text
    assert "hush" not in caplog.text + Path(run, "job.yaml").read_text()


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    with pytest.raises(raypipe.InputError, match="expected a URI"):
        job_in(tmp_path, track={"mlflow": "localhost:5000"})
    job = job_in(tmp_path, track={"mlflow": True})
    with pytest.raises(raypipe.InputError, match="Set MLFLOW_TRACKING_URI"):
        raypipe.train(job)
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(raypipe.InputError, match=r"pip install 'raypipe\[mlflow\]'"):
        raypipe.train(job)


@pytest.mark.slow
def test_the_command_contacts_only_the_server_and_sends_no_credentials(tmp_path, server, proxy, monkeypatch):
    """It runs as for a user: MLflow turns its telemetry off by itself under pytest and in CI."""
    settings = stored_settings(job_in(tmp_path)) | {"track": {"mlflow": server.replace("//", "//me:hush@")}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(settings))
    environment = {"HOME": str(tmp_path), "PYTHONPATH": str(Path(raypipe.__file__).parents[1])} | proxy.environment
    command = [sys.executable, "-m", "raypipe", "train", "job.yaml"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=400)
    output = done.stdout + done.stderr
    assert done.returncode == 0 and "has the model as" in output and "Warning" not in output, output
    assert proxy.requests == []
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    data = tracked(tmp_path / "runs/test").data
    assert data.params["track.mlflow"] == server and "hush" not in f"{data.params}{data.tags}{output}"
