import pytest

from crash.world import Nursery


@pytest.fixture(scope="session")
def nursery():
    nursery = Nursery()
    yield nursery
    nursery.close()


@pytest.fixture
def postgres(request):
    """A server, or None for SQLite. Tests choose with `indirect` parameters."""
    return request.getfixturevalue("postgres_server") if request.param == "postgres" else None
