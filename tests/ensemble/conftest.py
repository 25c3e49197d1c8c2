from tests.results.conftest import stages_travel_as_on_a_cluster  # noqa: F401
