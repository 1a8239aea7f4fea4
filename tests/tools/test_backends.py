"""Which back end is chosen, and what people and the model are told about it."""

import os
import sys

import pytest

from gateway.tools.sandbox import remedies, report
from gateway.tools.sandbox.capture import plain_text
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.workspace.workspace import Workspace

BLOCKED = "echo 'bwrap: No permissions to create new namespace' >&2; exit 1"
LEAKY = 'while [ $# -gt 0 ] && [ "$1" != -- ]; do shift; done; shift; exec "$@"'


@pytest.fixture
def fake_bubblewrap(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.defpath}")

    return install


@pytest.mark.parametrize("mode", ["auto", "required"])
@pytest.mark.parametrize(("script", "why"), [(BLOCKED, "No permissions"), (LEAKY, "self-test")])
async def test_with_no_back_end_no_command_runs(fake_bubblewrap, use, root, mode, script, why):
    fake_bubblewrap(script)
    workspace = Workspace("w", root, sandbox=Sandbox(mode, backend="bubblewrap"), shared=False)
    output = await use("execute_command", workspace, command="touch ran")
    assert output.is_error and why in output.text and 'mode = "off"' in output.text
    assert not (root / "ran").exists() and not workspace.sandbox.is_active
    assert "try_command" not in {tool.name for tool in workspace.tools()}
    assert "No command can run" in workspace.facts()


@pytest.mark.parametrize("backend", ["landlock"], indirect=True)
@pytest.mark.usefixtures("backend")
def test_landlock_steps_in_where_bubblewrap_is_blocked(fake_bubblewrap):
    fake_bubblewrap(BLOCKED)
    lines = report.for_operator(Sandbox())
    assert "run in Landlock" in lines[0][1]
    assert lines[-1][0] == "warning" and "no servers" in lines[-1][1]
    assert "No permissions" in lines[-1][1]


@pytest.mark.parametrize(
    ("host", "remedy"),
    [
        ("macOS", "On macOS"),
        ("KUBERNETES_SERVICE_HOST", "procMount"),
        ("container", "--security-opt"),
        ("bare", "apt install bubblewrap"),
        ("Ubuntu", "bwrap-userns-restrict"),
        ("INVOCATION_ID", "RestrictSUIDSGID"),
        ("other", "max_user_namespaces"),
    ],
)
def test_the_remedy_fits_the_host(host, remedy, fake_bubblewrap, tmp_path, monkeypatch):
    fake_bubblewrap(BLOCKED)
    (tmp_path / host).write_text("1\n")
    monkeypatch.setattr(remedies, "_CONTAINER_MARKS", [tmp_path / "container"])
    monkeypatch.setattr(remedies, "_APPARMOR_RESTRICTION", tmp_path / "Ubuntu")
    monkeypatch.setattr(sys, "platform", "darwin" if host == "macOS" else "linux")
    monkeypatch.setattr(os, "environ", {"PATH": "" if host == "bare" else str(tmp_path), host: "1"})
    assert remedy in remedies.remedy()


def test_the_model_is_told_what_is_installed_and_what_has_network(workspace, backend):
    facts = workspace(hosts=["example.com"]).facts()
    assert "git" in facts and facts == workspace(hosts=["example.com"]).facts()
    assert ("reaches only example.com" in facts) == (backend == {"backend": "bubblewrap"})


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("\x1b[1;31mred\x1b(B\x1b[m\r\n", "red\n"),
        (" 10%\r 99%\r\x1b[Kdone\r\nnext", "done\nnext"),
        ("a\nb 1\nc 1\n\x1b[2A\x1b[2Kb 2\nc 2\n", "a\nb 2\nc 2\n"),
        ("wait |\b/\b-\bok\x07", "wait ok"),
        ("spin\x1b[1G\x1b[0Kover", "over"),
        ("\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x07\ttab", "link\ttab"),
        ("\x1b[999Aonly", "only"),
    ],
)
def test_output_is_what_a_terminal_would_show_in_the_end(printed, shown):
    assert plain_text(printed) == shown
