import pytest

from tests.faults.rig import Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYPIPE_CLUSTER_DIR", str(tmp_path / "cluster"))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    rig = Rig(tmp_path)
    yield rig
    rig.close()
