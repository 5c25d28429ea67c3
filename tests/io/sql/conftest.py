import pytest

from tests.conftest import missing
from tests.databases import MAKES, new_database, postgres_programs, postgres_server


@pytest.fixture(scope="session")
def server():
    if not postgres_programs():
        missing("PostgreSQL is not installed")
    with postgres_server() as url:
        yield url


@pytest.fixture
def postgres(server, tmp_path):
    return new_database("postgresql", tmp_path, server)


@pytest.fixture(params=MAKES)
def database(request, tmp_path):
    """An empty one of each make."""
    return (
        request.getfixturevalue("postgres")
        if request.param == "postgresql"
        else new_database(request.param, tmp_path, None)
    )
