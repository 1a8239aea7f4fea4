"""The databases that tests run on."""

import os

import pytest

from fakes.postgres import MISSING, Postgres, binaries


@pytest.fixture(scope="session")
def postgres_installed():
    if not binaries():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(MISSING)


@pytest.fixture(scope="session")
def postgres_server(postgres_installed):
    """Shared by this process's tests. One that stops a server starts its own."""
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    url = postgres_server.new_database()
    yield url
    postgres_server.drop_database(url)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """The address of a new, empty database of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "gateway.db")
    return request.getfixturevalue("postgres_url")


def pytest_terminal_summary(terminalreporter):
    skipped = [r for r in terminalreporter.stats.get("skipped", []) if MISSING in str(r.longrepr)]
    if skipped:
        terminalreporter.write_line(f"{len(skipped)} tests were skipped: {MISSING}", yellow=True)
