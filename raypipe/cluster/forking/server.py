"""The fork servers: python -P server.py MODULES_BY_SOCKET IMPORT_PATH...

For each listening socket in turn, this imports more modules and leaves a server behind. That forks a worker process for
each launcher that connects, until its standard input closes. A server never joins Ray or computes anything, so it has
no threads or connections that a fork would break.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path


def serve(listener: socket.socket) -> socket.socket:
    """Fork for each connection, and return that connection in the child."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps the children
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        launcher, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return launcher
        launcher.close()
    os._exit(0)


def become_worker(launcher: socket.socket) -> None:
    """Take over the launcher's streams and variables, and run its script as Python would."""
    os.setpgid(0, 0)  # the raylet ends a worker's whole process group
    with suppress(OSError):  # as the raylet does, have the kernel end workers first when memory runs out
        Path("/proc/self/oom_score_adj").write_text("1000")
    for stream, descriptor in enumerate(socket.recv_fds(launcher, 1, 3)[1]):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    request = json.loads(launcher.makefile("rb").readline())
    launcher.sendall(b"started")
    os.environ.clear()
    os.environ.update(request["environment"])
    importlib.import_module("numpy.random").seed()  # or all workers would draw the same numbers
    sys.argv = request["command"]
    runpy.run_path(sys.argv[0], run_name="__main__")


def exit_without_teardown() -> None:
    """Python would go on to free every module's objects, and for that copy all the pages that a worker shares."""
    try:
        sys.stdout.flush()
    finally:
        os._exit(0)  # nothing reads a fork's status


def preload(modules: list[str], path: list[str]) -> None:
    """Import the modules from the driver's path."""
    own_path, sys.path[:] = sys.path[:], path
    gc.disable()
    for module in modules:
        with suppress(ImportError):  # a worker that needs it meets the error itself
            importlib.import_module(module)
    gc.freeze()  # a worker's collections then leave these objects alone, and their pages stay shared
    gc.enable()
    sys.path[:] = own_path


def main() -> None:
    """Start a server on each socket. The last is this process itself."""
    atexit.register(exit_without_teardown)  # first, so that it runs last
    modules_by_socket, path = json.loads(sys.argv[1]), sys.argv[2:]
    waiting = [(socket.socket(fileno=int(number)), modules) for number, modules in modules_by_socket.items()]
    while True:
        listener, modules = waiting.pop(0)
        preload(modules, path)
        if not waiting or os.fork() == 0:
            break
        listener.close()
    for other, _ in waiting:  # a socket must close with its server, so that its launchers do not wait forever
        other.close()
    become_worker(serve(listener))


if __name__ == "__main__":
    main()
