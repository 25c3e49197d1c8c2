"""Ray Client is refused before any connection or work."""

import socket
import sys
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import raypipe
from raypipe.cli import app
from raypipe.commands.ray_client import refuse_ray_client

ADDRESS = "ray://127.0.0.1:10001"


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was made"))
    yield
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("verb", ["demo", "prepare", "train", "tune", "predict", "evaluate", "report"])
@pytest.mark.parametrize("flag", [["--address", ADDRESS], [f"--address={ADDRESS}"], []])
def test_the_command_line_gives_the_users_command_as_a_job(monkeypatch, verb, flag):
    if not flag:
        monkeypatch.setenv("RAY_ADDRESS", ADDRESS)
    result = CliRunner().invoke(app, [verb, *flag, "my file"])
    submit = f"ray job submit --address http://127.0.0.1:8265 --working-dir . -- raypipe {verb} 'my file'"
    assert result.exit_code == 1
    assert f"  {'' if flag else 'env -u RAY_ADDRESS '}{submit}" in result.stderr.splitlines()


@pytest.mark.parametrize("function", ["prepare", "train", "tune"])
def test_a_function_refuses_before_it_looks_at_the_data(function):
    job = {"data": {"path": "nowhere", "layout": "table", "target": "y"}}
    with pytest.raises(raypipe.RaypipeError, match="Ray Client"):
        getattr(raypipe, function)(job, ADDRESS)


def test_a_program_that_is_connected_is_refused(monkeypatch):
    monkeypatch.setattr("ray.util.client._default_context.client_worker", SimpleNamespace(is_connected=lambda: True))
    with pytest.raises(raypipe.RaypipeError, match=r"(?s)has connected.*http://HEAD:8265.*ray\.shutdown"):
        raypipe.demo(address="local")


def test_a_key_in_the_address_is_not_shown():
    with pytest.raises(raypipe.RaypipeError, match=r"http://\[::1\]:8265\b") as error:
        raypipe.demo(address="ray://[::1]:10001?token=hidden")
    assert "hidden" not in str(error.value)


def test_a_client_address_that_would_not_be_used_is_no_obstacle(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", ADDRESS)
    refuse_ray_client("local")
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(is_initialized=lambda: True))
    refuse_ray_client(None)
