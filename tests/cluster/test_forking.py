"""Worker processes that are forked from a server. A small script stands in for Ray's worker."""

import importlib.util
import json
import os
import subprocess
import sys

import psutil
import pytest

from raypipe.cluster.forking import launcher
from raypipe.cluster.forking.start import Preload, fork_servers
from raypipe.training.worker import preload
from tests.processes import alive, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")

WORKER = """
import json, os, sys
loaded = [name for name in ("colorsys", "wave") if name in sys.modules]
import numpy
print(json.dumps({
    "loaded": loaded, "arguments": sys.argv[1:], "value": os.environ.get("VALUE"), "random": numpy.random.random(),
    "leads_its_group": os.getpgrp() == os.getpid(),
}))
"""
TRAINER = {launcher.SERVER_VARIABLE: launcher.TRAINERS}


@pytest.fixture
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("f")
    (folder / "default_worker.py").write_text(WORKER)
    (folder / "setup_worker.py").write_text("import json, sys; print(json.dumps({'rays_own': sys.argv[1:]}))")
    before = set(psutil.Process().children())
    with fork_servers(Preload(("numpy.random", "no_such_module", "colorsys"), ("wave",)), folder):
        (last,) = set(psutil.Process().children()) - before
        processes = {last, wait_for(last.children, "the general server")[0]}
        yield folder, last
    wait_for(lambda: not alive(processes), "the servers to end")


def launch(folder, *arguments, **context):
    command = [sys.executable, launcher.__file__, folder / "default_worker.py", *arguments]
    if context:
        command += [f"--serialized-runtime-env-context={json.dumps(context)}", "--language=PYTHON"]
    return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=60).stdout)


def test_a_fork_has_its_servers_modules_and_its_launchers_arguments_variables_and_output(servers, monkeypatch):
    folder, _ = servers
    monkeypatch.setenv("VALUE", "set after the server started")
    plain = launch(folder, "--node-id=a b")
    trainer = launch(folder, env_vars=TRAINER | {"VALUE": "${VALUE}, and extended"}, py_executable=sys.executable)
    assert (plain["loaded"], trainer["loaded"]) == (["colorsys"], ["colorsys", "wave"])
    assert (plain["arguments"], trainer["arguments"]) == (["--node-id=a b"], [])
    assert (plain["value"], trainer["value"]) == (os.environ["VALUE"], f"{os.environ['VALUE']}, and extended")
    assert plain["leads_its_group"] and plain["random"] != launch(folder)["random"]


@pytest.mark.parametrize("context", [{"py_executable": "uv run"}, {"command_prefix": ["cd", "elsewhere", "&&"]}])
def test_a_runtime_environment_with_more_than_variables_is_left_to_ray(servers, context):
    assert f"--serialized-runtime-env-context={json.dumps(context)}" in launch(servers[0], **context)["rays_own"]


def test_when_a_server_is_killed_its_workers_are_left_to_ray_and_the_other_goes_on(servers):
    folder, trainers_server = servers
    trainers_server.kill()
    assert "rays_own" in launch(folder, env_vars=TRAINER)
    assert launch(folder)["loaded"] == ["colorsys"]


def test_each_module_to_preload_exists():
    """A server passes over a missing one, so a rename would only make the start slow."""
    modules = [*preload._FOR_ALL, *preload._FOR_TORCH, *(name for own in preload._FOR_KIND.values() for name in own)]
    assert [name for name in modules if importlib.util.find_spec(name) is None] == []
