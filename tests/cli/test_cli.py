import signal
import subprocess
import sys
from importlib.metadata import version

import pytest
import yaml
from typer.testing import CliRunner

from raypipe import InputError, Job
from raypipe.cli import app
from raypipe.process import handle_signals
from tests.helpers import job_settings, sales_frame, write_files

REPORT_IMPORTS = """
import sys
from raypipe.cli import main
try:
    main()
finally:
    print("loaded:", *sorted({"ray", "torch", "pyarrow"} & set(sys.modules)))
"""


def run_reporting_imports(*arguments, cwd=None):
    """What a command imports stands in for how long it takes, which a test must not time."""
    command = [sys.executable, "-c", REPORT_IMPORTS, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=60)


def test_help_loads_nothing_heavy():
    result = run_reporting_imports("--help")
    assert result.returncode == 0
    assert result.stdout.endswith("loaded:\n")
    for verb in ("demo", "prepare", "train", "predict", "export"):
        assert verb in result.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train", "job.yaml", "train.max_epoch=3"], ["max_epoch", "Did you mean 'max_epochs'"]),
        (["train", "job.yaml", "data.static_reals=[aera]"], ["part-0.parquet", "'aera'", "Did you mean 'area'"]),
        (
            ["train", "job.yaml", "data.static_reals=[weather]", "data.time_varying_unknown_categoricals=[]"],
            ["needs numbers"],
        ),
        (["prepare", "job.yaml", "data.path=nowhere/*.parquet"], ["No data files", "data.path"]),
        (["train", "job.yaml", "window={max_encoder_length: 500, max_prediction_length: 3}"], ["too short", "Lower"]),
        (["train", "missing.yaml"], ["Cannot read the job file"]),
        (["predict", "runs/none"], ["There is no run"]),
        (["export", "data"], ["There is no run"]),
    ],
)
def test_bad_input_is_refused_before_ray_or_torch_load(tmp_path, arguments, words):
    settings = job_settings(tmp_path, write_files(sales_frame(), tmp_path / "data"))
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(settings))
    result = run_reporting_imports(*arguments, cwd=tmp_path)
    assert result.returncode == 2
    assert result.stdout == "loaded: pyarrow\n"
    assert "Traceback" not in result.stderr
    for word in words:
        assert word in result.stderr
    assert not (tmp_path / "runs").exists()


def test_the_version_is_the_installed_one():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"raypipe {version('raypipe')}\n")


@pytest.mark.parametrize(
    ("number", "words"), [(signal.SIGTERM, "Stopped by SIGTERM."), (signal.SIGINT, "Interrupted.")]
)
def test_a_stop_is_reported_with_its_cause_after_training_has_handled_the_signal(monkeypatch, number, words):
    def save_and_stop(_):
        with handle_signals(lambda *_: None, number):
            signal.raise_signal(number)
        raise KeyboardInterrupt("Step 3 is saved.")

    monkeypatch.setattr("raypipe.cli.verbs._open_run", save_and_stop)
    result = CliRunner().invoke(app, ["export", "run"])
    assert (result.exit_code, result.stderr) == (1, f"{words} Step 3 is saved.\n")


def test_sigterm_is_reported_before_the_work_has_begun(monkeypatch):
    monkeypatch.setattr("raypipe.cli.verbs._open_run", lambda _: signal.raise_signal(signal.SIGTERM))
    result = CliRunner().invoke(app, ["export", "run"])
    assert (result.exit_code, result.stderr) == (1, "Stopped by SIGTERM.\n")


def test_an_unknown_key_gets_the_nearest_few_and_the_place_of_the_list():
    with pytest.raises(InputError, match=r"nearest keys there are: (\w+, ){2}\w+\. .*docs/job-file\.md") as error:
        Job(data={"path": "p", "layout": "table", "target": "y", "column_for_the_weight": "w"})
    assert "weight" in str(error.value).partition("are: ")[2].partition(".")[0].split(", ")
