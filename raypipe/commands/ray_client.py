"""Refuses Ray Client. A command's driver shares storage and the object store with its workers, so it runs on a node."""

import os
import re
import shlex
import sys
from collections.abc import Sequence

from raypipe.errors import RaypipeError

_SCHEME = "ray://"
_DASHBOARD_PORT = 8265


def refuse_ray_client(address: str | None, command: Sequence[str] = ("python", "YOUR_PROGRAM.py")) -> None:
    """Raise RaypipeError if the work would go through Ray Client. This neither imports Ray nor connects.

    `command` is what the error tells the user to submit in its place.
    """
    client, ray = sys.modules.get("ray.util.client"), sys.modules.get("ray")
    given = address or os.environ.get("RAY_ADDRESS", "")
    if client and client.ray.is_connected():
        given, cause = "", "this program has connected through it"
        other_way = "Or call ray.shutdown() first, to run on this machine."
    elif given.lower().startswith(_SCHEME) and not (ray and ray.is_initialized()):
        cause = f"{'the address' if address else 'RAY_ADDRESS'} is {given}"
        other_way = "Or give the address `local`, to run on this machine."
    else:
        return
    dashboard = f"http://{_host_in(given) or 'HEAD'}:{_DASHBOARD_PORT}"
    submit = shlex.join(["ray", "job", "submit", "--address", dashboard, "--working-dir", ".", "--", *command])
    if os.environ.get("RAY_ADDRESS"):  # `ray job submit` would prefer it to its --address
        submit = f"env -u RAY_ADDRESS {submit}"
    raise RaypipeError(
        f"raypipe does not work through Ray Client, and {cause}. Submit a job to the cluster's dashboard:\n"
        f"  {submit}\n"
        f"Keep the data and the results on storage that all nodes share. {other_way}"
    )


def _host_in(address: str) -> str:
    authority = re.split(r"[/?]", address[len(_SCHEME) :])[0]
    return re.sub(r":\d*$", "", authority.rpartition("@")[2])
