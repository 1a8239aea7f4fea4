"""Fixtures for a forge whose repository has one commit. A `conftest.py` imports them."""

import json
import shutil

import pytest

from fakes.forge_github import GitHub
from fakes.forge_gitlab import GitLab
from fakes.gitea import MISSING, Gitea, GiteaServer
from gateway.team.forges.connect import connect
from gateway.team.settings import Repository

__all__ = ["forge", "gitea", "gitea_server", "github", "gitlab"]


def adapter(forge, env=None, **settings):
    """The gateway's side of `forge`."""
    return connect(Repository(**forge.settings | settings), env or forge.env)


def table(forge, **settings):
    """The `[repository]` table for `forge`."""
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in (forge.settings | settings).items())
    return "[repository]\n" + "".join(lines)


@pytest.fixture(scope="session")
def gitea_server():
    if not shutil.which("gitea"):
        pytest.skip(MISSING)
    with GiteaServer() as server:
        yield server


@pytest.fixture
async def gitea(gitea_server, tmp_path):
    async with Gitea(gitea_server, tmp_path) as forge:
        await forge.push({"greeting.txt": "hi\n"})
        yield forge


@pytest.fixture
async def github(tmp_path):
    async with GitHub(tmp_path) as forge:
        await forge.push({"greeting.txt": "hi\n"})
        yield forge


@pytest.fixture
async def gitlab(tmp_path):
    async with GitLab(tmp_path) as forge:
        await forge.push({"greeting.txt": "hi\n"})
        yield forge


@pytest.fixture(params=["github", "gitlab", pytest.param("gitea", marks=pytest.mark.slow)])
def forge(request):
    return request.getfixturevalue(request.param)
