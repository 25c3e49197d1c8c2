import gc
import os
from contextlib import nullcontext

import pytest
from hypothesis import HealthCheck, settings

from raypipe import Job
from raypipe.cluster.connect import connect
from raypipe.training.worker.preload import preload_for_training
from tests.network import recording_proxy

if "PYTEST_XDIST_WORKER" in os.environ:  # each has one core, on which torch's idle threads would spin
    os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The two files that start Ray go first, so that no core is left waiting for them at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_smoke.py", "test_docs.py"))


def pytest_collection_finish():
    """The libraries that are loaded by now have a million objects, which each collection would search."""
    gc.freeze()


@pytest.fixture
def proxy():
    with recording_proxy() as server:
        yield server


@pytest.fixture(scope="module")
def shared_cluster():
    """A private cluster with room for three workers, which the rest of the module's tests join."""
    job = Job(data={"path": "none", "layout": "table", "target": "y"}, scale={"workers": 3})
    with connect(job, preload=preload_for_training(job)):
        yield


@pytest.fixture(scope="module", params=[0, pytest.param(2, marks=pytest.mark.slow)], ids=["in-process", "on-ray"])
def workers(request):
    """A value for scale.workers, with a cluster if it needs one."""
    job = Job(data={"path": "none", "layout": "table", "target": "y"}, scale={"workers": request.param})
    with connect(job, preload=preload_for_training(job)) if request.param else nullcontext():
        yield request.param
