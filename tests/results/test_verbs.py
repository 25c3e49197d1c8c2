from pathlib import Path

import pytest
from typer.testing import CliRunner

from raypipe.cli.verbs import app
from tests.results.runs import last_value_run, walks


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def two_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, shift in (("a", 0), ("b", 5)):
        last_value_run(tmp_path, name, walks(), shift)


def test_plot_writes_the_format_of_the_suffix(two_runs):
    assert invoke("plot", "runs/a").stdout == "Wrote runs/a/plot.png.\n"
    invoke("plot", "runs/a", "--series", "s1", "--series", "s2", "--out", "new/a.SVG")
    assert "id=s2" in Path("new/a.SVG").read_text()
    assert "End --out in .png" in invoke("plot", "runs/a", "--out", "a.txt").stderr
    assert "takes only --out" in invoke("plot", "runs/a", "--training", "--series", "s1").stderr
    Path("runs/a/metrics.csv").write_text("step,train_loss,val_loss\n1,2,3\n")
    assert invoke("plot", "runs/a", "--training").stdout == "Wrote runs/a/training.png.\n"


def test_results_go_to_stdout_and_the_rest_to_stderr(two_runs):
    result = invoke("compare", "runs/b", "runs/a", "data.trim_ids=true", "--folds", 2)
    assert result.stdout.startswith("a has the lowest MAE") and "model.shift" in result.stdout
    assert "Warning: The folds overlap" in result.stderr and "Warning" not in result.stdout
    assert {line.split()[0] for line in invoke("runs").stdout.splitlines()[1:3]} == {"a", "b"}
