"""Starting the fork servers of a private cluster.

Training on two workers starts ten Python processes, mostly one after another, and each would spend one to seven
seconds on the same imports. A fork is ready at once, and shares the memory of those modules.
"""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from raypipe.cluster import ray_private
from raypipe.cluster.forking import launcher, server
from raypipe.process import set_environment

# Ray imports the last two in each worker, to register their serializers.
_RAYS_MODULES = ["ray._private.workers.default_worker", "ray.data", "pydantic.v1", "starlette.datastructures"]


class Preload(NamedTuple):
    """The modules that worker processes start with. Only trainers wait for those of trainers."""

    for_all: tuple[str, ...] = ()
    for_trainers: tuple[str, ...] = ()


@contextmanager
def forked_workers(preload: Preload, folder: Path) -> Iterator[None]:
    """Have a Ray node that is started in this block fork its workers, from servers that last as long as the block.

    It does so only on Linux. The system libraries of macOS do not survive a fork.
    """
    with ExitStack() as stack:
        if sys.platform == "linux":
            stack.enter_context(fork_servers(preload._replace(for_all=(*_RAYS_MODULES, *preload.for_all)), folder))
            ray_private.start_workers_with(stack, launcher.__file__)
        yield


@contextmanager
def fork_servers(preload: Preload, folder: Path) -> Iterator[None]:
    """Run the servers for the length of the block, with their sockets in the folder. Launchers in it find them."""
    modules_by_socket = {}
    with ExitStack() as listeners:
        for name, modules in {launcher.GENERAL: preload.for_all, launcher.TRAINERS: preload.for_trainers}.items():
            listener = listeners.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(folder / name))  # here, so that launchers can queue during the imports
            listener.listen(socket.SOMAXCONN)
            modules_by_socket[listener.fileno()] = modules
        process = subprocess.Popen(
            [sys.executable, "-P", server.__file__, json.dumps(modules_by_socket), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=list(modules_by_socket),
            env={"OMP_NUM_THREADS": "1"} | dict(os.environ),  # Ray's default for a worker, which is read on import
            start_new_session=True,
        )
    with process, set_environment({launcher.FOLDER_VARIABLE: str(folder)}):
        try:
            yield
        finally:
            process.kill()  # it may still be importing; the other server ends as its input closes
