import pytest

from fakes.controller import Bench


@pytest.fixture
async def bench():
    """In memory."""
    yield (made := Bench())
    await made.aclose()


@pytest.fixture
async def stored(database):
    """On each kind of database."""
    yield (made := Bench(database))
    await made.aclose()


def pytest_itemcollected(item):
    """On PostgreSQL only the approvals fit in the quick tests. A killed process is missed late."""
    quick = item.path.name == "test_approvals.py" and "kill_9" not in item.name
    if "postgres" in item.name and not quick:
        item.add_marker(pytest.mark.slow)
