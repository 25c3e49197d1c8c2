import pickle

import pytest

from raypipe.executor import InProcessExecutor


@pytest.fixture(autouse=True)
def stages_travel_as_on_a_cluster(monkeypatch):
    """Each stage's work, items and results go through pickle."""
    run_here = InProcessExecutor.map

    def copied(value):
        return pickle.loads(pickle.dumps(value))

    def run_copies(self, stage, work, items, thread_safe=False):
        return map(copied, run_here(self, stage, copied(work), copied(items), thread_safe))

    monkeypatch.setattr(InProcessExecutor, "map", run_copies)
