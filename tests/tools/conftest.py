import pytest

from gateway import masking
from gateway.tools.tool import CallContext
from gateway.tools.workspace.workspace import Workspace


@pytest.fixture(autouse=True)
def no_secrets_left_behind(monkeypatch):
    monkeypatch.setattr(masking, "_secrets", [])


@pytest.fixture
def context():
    return CallContext("resource", None, {}, {}, "thread", "call", "ana", Workspace("none"), None)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def use(root, context):
    """Call a tool of a workspace, by default a plain one at `root`."""

    async def use(name, workspace=None, /, **args):
        tools = (workspace or Workspace("w", root)).tools()
        return await next(tool for tool in tools if tool.name == name).run(args, context)

    return use
