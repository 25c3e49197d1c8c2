"""What a program sees of raypipe's messages, in a script and in Jupyter."""

import sys
from types import ModuleType, SimpleNamespace

import pytest

from raypipe.console import Console, logger


@pytest.fixture(autouse=True)
def without_logging(monkeypatch):
    monkeypatch.setattr(logger, "hasHandlers", lambda: False)


def say_everything(console):
    console.info("begun")
    for step in range(1, 1001):
        console.progress(step, 1000, f"step {step}")
    console.end_progress()
    console.warn("mind")
    console.result("a score")


def test_a_script_has_only_results_on_stdout_and_loads_no_ipython(capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "IPython", raising=False)
    say_everything(Console())
    assert capsys.readouterr() == ("a score\n", "begun\nstep 1\nWarning: mind\n")
    assert "IPython" not in sys.modules


@pytest.mark.parametrize("verbose", [True, False])
def test_in_jupyter_progress_is_one_line_that_updates(capsys, monkeypatch, verbose):
    from IPython.core.interactiveshell import InteractiveShell

    sent = []
    publisher = SimpleNamespace(publish=lambda data, **details: sent.append((data["text/plain"], details)))
    shell = SimpleNamespace(kernel=object(), display_pub=publisher)
    monkeypatch.setattr(InteractiveShell, "_instance", shell)
    monkeypatch.setattr(InteractiveShell, "instance", lambda: shell)
    say_everything(Console(verbose))
    if not verbose:
        assert not sent and capsys.readouterr() == ("", "")
        return
    assert (sent[0][0], sent[-1][0]) == ("step 1", "step 1000") and len(sent) < 100
    assert [details.get("update", False) for _, details in sent] == [False] + [True] * (len(sent) - 1)
    assert len({details["transient"]["display_id"] for _, details in sent}) == 1
    assert capsys.readouterr() == ("begun\na score\n", "Warning: mind\n")


def test_progress_goes_on_while_another_thread_imports_ipython(monkeypatch, capsys):
    """MLflow imports it on the tracker's thread. Until that ends, the module is listed but empty."""
    monkeypatch.setitem(sys.modules, "IPython", ModuleType("IPython"))
    Console().progress(1, 2, "step 1")
    assert capsys.readouterr().err == "step 1\n"
