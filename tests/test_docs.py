"""The manual's examples: all are checked, and those on the demo's data are run."""

import ast
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main
import yaml

import raypipe
from raypipe.cli import app
from raypipe.cluster.connect import connected
from raypipe.retail_demo import write_demo

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_IN_ORDER = ["evaluation.md", "tuning.md", "pytorch-forecasting.md"]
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
            raypipe.Job(**base | settings | {"data": base["data"] | settings.get("data", {})})


@pytest.mark.slow
def test_the_examples_on_the_demos_data_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "jobs", "jobs")
    write_demo(Path("raypipe-demo"))
    with connected(raypipe.Job.load("jobs/retail.yaml")):
        for name in RUN_IN_ORDER:
            for language, text in blocks(ROOT / "docs" / name, "sh", "python"):
                if language == "python":
                    exec(text, {})
                for arguments in commands(text) if language == "sh" else ():
                    assert not app(arguments, standalone_mode=False)
    assert "beats both baselines" in Path("runs/retail/report.html").read_text()
    assert raypipe.Job.load("runs/search-tuning/best.yaml").name == "search-best"
    earlier, retrained = (
        Path(f"runs/{name}/metrics.csv").read_text().splitlines()[1] for name in ("retail", "next-week")
    )
    assert float(retrained.split(",")[4]) < 0.8 * float(earlier.split(",")[4])
