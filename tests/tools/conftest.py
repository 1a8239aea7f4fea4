import os
import shutil

import pytest

from gateway.tools.context import WorkspaceContext
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.workspace.workspace import Workspace


class Run:
    """Stands in for the run that a tool is called by."""

    def __init__(self):
        self.facts, self.held = [], []

    async def record(self, fact):
        self.facts.append(fact)

    async def hold(self, cleanup, *, if_lost=""):
        self.held.append(cleanup)

    async def end(self):
        while self.held:
            await self.held.pop()()


@pytest.fixture
def context():
    return WorkspaceContext(
        "resource", None, {}, {}, "thread", "call", "ana", Run(), workspace=Workspace("none")
    )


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


@pytest.fixture(scope="session")
def old_bubblewrap(tmp_path_factory):
    """A folder with a `bwrap` that lacks overlays and mounts by descriptor, as 0.9 does."""
    program = tmp_path_factory.mktemp("old") / "bwrap"
    program.write_text(
        f"""#!/bin/sh
        case " $* " in
        " --help ") {shutil.which("bwrap")} --help | grep -Ev 'overlay|bind-fd' ;;
        *" --tmp-overlay "* | *"-bind-fd "*) echo "bwrap: Unknown option" >&2; exit 1 ;;
        *) exec {shutil.which("bwrap")} "$@" ;;
        esac"""
    )
    program.chmod(0o755)
    return program.parent


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, monkeypatch):
    """The settings for each back end. A test may ask for "off", and for "old" releases."""
    *old, name = request.param.split()
    if name == "off":
        return {"mode": "off"}
    if old and name == "bubblewrap":
        folder = request.getfixturevalue("old_bubblewrap")
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    if not (active := Sandbox(backend=name).active_backend):
        pytest.skip(f"{name} does not work here")
    if old and name == "landlock":
        monkeypatch.setattr(active, "version", min(active.version, 2))
    return {"backend": name}


@pytest.fixture
def workspace(root, backend):
    """Makes a workspace at `root` with the back end under test."""

    def workspace(protected=(), timeout=30, shared=True, **settings):
        sandbox = Sandbox(**backend, **settings)
        options = {"protected": protected, "command_timeout": timeout, "shared": shared}
        return Workspace("w", root, sandbox=sandbox, **options)

    return workspace


@pytest.fixture
def run(use, workspace):
    """Runs a command through `execute_command`, or another tool."""

    async def run(command, tool="execute_command", **settings):
        return await use(tool, workspace(**settings), command=command)

    return run
