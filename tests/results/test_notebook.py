import json
import os
import sys
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[2]
NOTEBOOK = ROOT / "docs/notebook.ipynb"


def test_the_notebook_is_stored_without_outputs():
    cells = json.loads(NOTEBOOK.read_text())["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
def test_the_notebook_runs_and_shows_each_plot_once_with_or_without_pyplot(tmp_path, monkeypatch):
    from nbclient import NotebookClient

    kernel = tmp_path / "kernels/this-python/kernel.json"
    kernel.parent.mkdir(parents=True)
    launch = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    kernel.write_text(json.dumps({"argv": launch, "display_name": "This Python", "language": "python"}))
    for name in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, os.fspath(tmp_path))
    monkeypatch.setenv("PYTHONPATH", os.fspath(ROOT), prepend=os.pathsep)
    for name in ("RAY_ADDRESS", "MPLBACKEND"):
        monkeypatch.delenv(name, raising=False)
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("%matplotlib inline\nimport matplotlib.pyplot\nrun.plot()"))
    NotebookClient(notebook, timeout=400, kernel_name="this-python").execute(cwd=tmp_path)
    nbformat.write(notebook, tmp_path / "executed.ipynb")

    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    shown = [[output.get("data", {}) for output in cell.outputs] for cell in cells]
    assert [sum("image/png" in each for each in cell) for cell in shown] == [".plot" in cell.source for cell in cells]
    html = "".join(each.get("text/html", "") for cell in shown for each in cell)
    assert "Best validation loss" in html and "with-price has the lowest MAE" in html and "Its lead is clear." in html
    assert "data.path" not in html and "Warning" not in html
