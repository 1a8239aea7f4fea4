import pytest

from fakes.repository import Upstream
from gateway.tools.sandbox.sandbox import Sandbox
from team.setup.steps import FILES, Team


@pytest.fixture
def upstream(tmp_path):
    (tmp_path / "upstream").mkdir()
    upstream = Upstream(tmp_path / "upstream")
    upstream.commit(FILES)
    return upstream


@pytest.fixture
def backend(request):
    name = getattr(request, "param", "bubblewrap")
    if not Sandbox(backend=name).is_active:
        pytest.skip(f"{name} does not work here")
    return name


@pytest.fixture
async def team(tmp_path, upstream, backend):
    team = Team(tmp_path / "data", upstream, backend=backend)
    yield team
    await team.tasks.wait()
