"""What any Ray node that raypipe starts on this machine needs."""

import tempfile

LOOPBACK_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes 127.0.0.1 the node's address
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # or a dashboard reports that they are off
}
_LONGEST_TEMP_ROOT = 20  # Ray's sockets lie 80 characters deeper, and their paths end at 103 on macOS


def make_ray_temp_dir() -> str:
    root = tempfile.gettempdir()
    return tempfile.mkdtemp(prefix="rp", dir=root if len(root) <= _LONGEST_TEMP_ROOT else "/tmp")
