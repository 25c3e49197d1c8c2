import pytest
from hypothesis import HealthCheck, settings

from tests.network import recording_proxy

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def proxy():
    with recording_proxy() as server:
        yield server
