import pytest

from fakes.forges import *  # noqa: F403
from fakes.repository import Upstream
from gateway.team.repository.branch import CheckoutPaths
from gateway.team.repository.remote import Remote
from gateway.team.settings import Repository
from team.repository.steps import opened


@pytest.fixture
def upstream(tmp_path):
    (tmp_path / "upstream").mkdir()
    upstream = Upstream(tmp_path / "upstream")
    upstream.commit({"a.txt": "one\n", "src/b.txt": "two\n"})
    return upstream


@pytest.fixture
def paths_of(tmp_path, upstream):
    def paths_of(name="chat", env=None, **table):
        table = Repository(**{"url": str(upstream.path)} | table)
        return CheckoutPaths(Remote(table, env or {}, tmp_path / "data"), name)

    return paths_of


@pytest.fixture
async def paths(paths_of):
    return await opened(paths_of())
