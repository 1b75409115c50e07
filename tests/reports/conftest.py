import pytest

from tests.reports import worked_case


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    """Return the shared store of the worked example. Tests that modify it build their own."""
    return worked_case.build_store(tmp_path_factory.mktemp("worked_case"))
