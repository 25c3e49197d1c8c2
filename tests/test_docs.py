"""The manual's examples: all are checked, and those that need no cluster of their own are run."""

import ast
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import typer.main
import yaml

import raypipe
from raypipe.cli import app
from raypipe.cluster.connect import connect
from raypipe.commands.demo import write_demo
from raypipe.console import Console
from tests.helpers import sales_frame, write_files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
IN_ORDER = {
    "tutorial": ["tutorial.md", "plots.md"],
    "own_data": ["README.md", "job-file.md", "your-data.md"],
    "retail": ["evaluation.md", "ensembles.md", "tuning.md", "pytorch-forecasting.md"],
    "python": ["runs.md", "demand.md", "frames.md"],
    "other_models": ["tables.md", "formats.md", "wide-files.md", "own-module.md"],
}
# tests/faults/test_submitted.py does as the first does on one machine, and tests/models/test_plugin.py as the last.
NOT_RUN = ["clusters.md", "databricks.md", "deployment.md", "CONTRIBUTING.md"]
JOB_FILES = {"README.md": "job.yaml", "tutorial.md": "sales.yaml"}  # as which the reader saves a page's YAML
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


def commands(block):
    lines = (shlex.split(line.partition(" > ")[0], comments=True) for line in block.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["raypipe"]]


def test_the_job_files_tables_are_those_of_the_schema():
    tables = runpy.run_path(ROOT / "docs/job_file_tables.py")
    page = tables["PAGE"].read_text()
    assert tables["generated"](page) == page


def test_the_python_reference_is_that_of_the_docstrings():
    reference = runpy.run_path(ROOT / "docs/python_reference.py")
    assert reference["generated"]() == reference["PAGE"].read_text()
    assert {*reference["FUNCTIONS"], *(each.__name__ for each in reference["CLASSES"])} >= set(raypipe.__all__)


def test_the_example_of_a_kind_is_the_one_that_is_tested():
    assert blocks(ROOT / "CONTRIBUTING.md", "python") == [("python", (ROOT / "tests/models/toy_kind.py").read_text())]


@each_page
def test_the_source_files_that_a_page_names_exist(page):
    for path in re.findall(r"`((?:\w+/)+\w+\.py)`", page.read_text()):
        assert (ROOT / path).exists() or (ROOT / "raypipe" / path).exists(), path


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@each_page
def test_jobs_commands_and_programs_are_valid(page):
    base = {"data": {"path": "sales", "time": "date", "target": "sales"}}
    base["window"] = {"max_encoder_length": 8, "max_prediction_length": 2}
    for language, text in blocks(page, "yaml", "sh", "python"):
        if language == "python":
            ast.parse(text)
        elif language == "sh":
            for verb, *arguments in commands(text):
                typer.main.get_command(app).commands[verb].make_context(verb, arguments)
        elif "scrape_configs" not in (settings := yaml.safe_load(text)):
            is_table = settings.get("data", {}).get("layout") == "table"  # which has no window
            raypipe.Job(**({} if is_table else base) | settings | {"data": base["data"] | settings.get("data", {})})


def test_each_page_with_commands_or_programs_is_run():
    having = [page.name for page in PAGES if blocks(page, "sh", "python")]
    assert sorted(having) == sorted(NOT_RUN + [name for names in IN_ORDER.values() for name in names])


def run_examples(group):
    for page in (next(each for each in PAGES if each.name == name) for name in IN_ORDER[group]):
        names = {}  # a page's programs continue each other
        if page.name in JOB_FILES:
            [(_, job)] = blocks(page, "yaml")
            Path(JOB_FILES[page.name]).write_text(job)
        for language, text in blocks(page, "sh", "python"):
            if language == "python":
                exec(text, names)
            elif language == "sh":
                for script in re.findall(r"^python (.*)", text, re.MULTILINE):
                    subprocess.run([sys.executable, *script.split()], check=True)
                for arguments in commands(text):
                    assert not app(arguments, standalone_mode=False)


def test_the_tutorial_leads_to_a_model_that_beats_the_baselines_and_to_a_plot(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    run_examples("tutorial")
    said = capfd.readouterr()
    assert "The model beats every baseline" in said.out and "overlap" not in said.out + said.err
    assert len(pd.read_parquet("forecasts")) == 120 * 14
    assert Path("runs/sales/report.html").exists() and Path("forecast.png").stat().st_size > 10_000
    assert "product-000" in Path("december.svg").read_text() and Path("runs/sales/training.png").exists()


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """The example jobs, the demo's data and a cluster."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "jobs", "jobs")
    write_demo(Path("raypipe-demo"), Console())
    with connect(raypipe.Job.load("jobs/retail.yaml")):
        yield


@pytest.mark.slow
def test_the_examples_on_a_users_own_data_run(checkout, monkeypatch):
    monkeypatch.setattr("raypipe.guessing.guess._LIMITS_FOR_SMALL_DATA", {"max_steps": 20})  # here a step is an epoch
    frame = sales_frame((180,) * 4).rename(columns={"shop": "store", "item": "product"})
    frame["sales"] = frame.sales.where(frame.date <= frame.date.max() - pd.Timedelta(days=28))
    write_files(
        frame[["date", "store", "product", "price", "sales"]].assign(revenue=frame.price * frame.sales), Path("sales")
    )
    run_examples("own_data")
    assert len(pd.read_csv("forecasts.csv")) == 4 * 28 and Path("runs/job/report.html").exists()
    assert Path("runs/job/plot.png").exists()
    assert raypipe.Run("runs/larger").job.model.hidden_size == 64


@pytest.mark.slow
def test_the_examples_of_evaluating_tuning_and_retraining_run(checkout):
    run_examples("retail")
    assert "beats every baseline" in Path("runs/retail/report.html").read_text()
    assert raypipe.Job.load("runs/search-tuning/best.yaml").name == "search-best"
    earlier, retrained = (pd.read_csv(f"runs/{name}/metrics.csv").train_loss[0] for name in ("retail", "next-week"))
    assert retrained < 0.8 * earlier


@pytest.mark.slow
def test_the_example_program_runs(checkout):
    run_examples("python")
    assert len(pd.read_parquet("forecasts")) == 120 * 14


@pytest.mark.slow
def test_the_examples_of_the_other_models_run(checkout):
    run_examples("other_models")
    assert {raypipe.Run(f"runs/{name}").summary["status"] for name in ("mlp", "zarr", "patch", "own_module")} == {
        "finished"
    }
    assert "beats the training mean" in Path("runs/mlp/report.html").read_text()
