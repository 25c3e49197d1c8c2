"""The script that the raylet runs for a new worker process. It has a fork server make that process.

It stands in for Ray's `setup_worker.py`, and takes the same arguments. To start fast it imports only the standard
library. It lives as long as the worker does, because the raylet takes it for the worker until that has registered.
"""

import argparse
import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

FOLDER_VARIABLE = "RAYPIPE_FORK_FOLDER"  # has the servers' sockets
SERVER_VARIABLE = "RAYPIPE_FORK_SERVER"  # in a runtime environment, it names the socket to use
GENERAL, TRAINERS = "fork-general", "fork-trainers"


def environment_for(context: str) -> dict[str, str] | None:
    """A worker's variables in this runtime environment. None if it needs more, such as another Python or folder."""
    settings = json.loads(context)
    variables = settings.pop("env_vars", {})
    if settings.pop("py_executable", sys.executable) != sys.executable or any(settings.values()):
        return None
    return dict(os.environ) | {name: os.path.expandvars(value) for name, value in variables.items()}


def run_forked(command: list[str], environment: dict[str, str]) -> bool:
    """Have a server run a script with this process's standard streams, and wait for it. Returns whether it ran."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.connect(str(Path(environment[FOLDER_VARIABLE], environment.pop(SERVER_VARIABLE, GENERAL))))
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps({"command": command, "environment": environment}).encode() + b"\n")
        return bool(server.makefile("rb").read())
    return False


def main() -> None:
    """Start the worker as a fork, or in Ray's own way if that will not do or the server has gone."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--serialized-runtime-env-context", dest="context", default="{}")
    parser.add_argument("--language")
    options, command = parser.parse_known_args()
    script = next(word for word in command if word.endswith(".py"))
    environment = environment_for(options.context) if script == command[0] else None  # or Python itself gets flags
    if environment is None or not run_forked(command, environment):
        rays_own = Path(script).with_name("setup_worker.py")
        os.execv(sys.executable, [sys.executable, str(rays_own), "--language=PYTHON", *sys.argv[1:]])


if __name__ == "__main__":
    main()
