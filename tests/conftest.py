"""The databases that tests run on, and how much of the crash matrix a run covers."""

import gc
import os
from collections import Counter

import pytest

from fakes.postgres import MISSING, Postgres, binaries
from gateway import masking

# No test meets a public certificate, and each gateway that starts would parse the whole bundle.
os.environ.pop("SSL_CERT_FILE", None)
gc.disable()  # until the tests are collected, which only imports


def pytest_addoption(parser):
    parser.addoption("--whole-matrix", action="store_true", help="only the crash matrix, whole")


def pytest_collection_modifyitems(config, items):
    """The whole matrix is the tests that are marked `matrix` and those that use `sample`."""

    def is_chosen(item):
        is_extra = bool(item.get_closest_marker("matrix"))
        if config.getoption("--whole-matrix"):
            return is_extra or "sample" in item.fixturenames
        return not is_extra

    config.hook.pytest_deselected(items=[item for item in items if not is_chosen(item)])
    items[:] = filter(is_chosen, items)
    gc.freeze()  # or every full collection would walk the SDKs' modules
    gc.enable()


@pytest.fixture(autouse=True)
def no_secrets_left_behind(monkeypatch):
    """Secrets are known process-wide, and one test's would garble the text of the next."""
    monkeypatch.setattr(masking, "_secrets", [])


@pytest.fixture
def sample(request):
    """Picks `count` evenly spaced kill points from `offset` on; with `--whole-matrix`, all."""

    def pick(points, count, offset=0):
        if request.config.getoption("--whole-matrix"):
            return list(points)
        step = max(1, len(points) // count)
        return list(points)[offset % step :: step]

    return pick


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


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database(request, tmp_path):
    """The address of a new, empty database of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "gateway.db")
    return request.getfixturevalue("postgres_url")


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.items():
        terminalreporter.write_line(f"{count} tests: {reason}", yellow=True)
